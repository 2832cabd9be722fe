import sqlite3
from contextlib import closing
from datetime import datetime, timedelta, timezone

import numpy as np
import pytest
from fakes import day, said

from memlib import Entry, MemlibError, Turn
from memlib.store import Store

A, B = said("a", "My locker word is quince"), said("b", "I play the oboe", on=2)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "chats.db"


def put(store, scope, *entries):
    store.put_entries(scope, entries, np.arange(3 * len(entries)).reshape(-1, 3))


def test_turns_come_back_whole_and_in_order_of_time(path):
    tokyo = Turn("z", "Sol", "花生 🥜\n\0'; --", datetime(2024, 5, 2, 17, tzinfo=timezone(timedelta(hours=9))), "s1")
    tied = said("0", "hello", speaker="Sol", role="assistant")
    Store(path).add_turns([B, A, tied, tokyo])
    assert Store(path).turns() == [tokyo, A, tied, B]


def test_only_new_turns_are_added():
    store = Store()
    assert store.add_turns([A, A]) == [A]
    assert store.add_turns([A, B]) == [B]
    assert store.turns() == [A, B]


@pytest.mark.parametrize(("bad", "message"), [(said("a", "other words"), "other words"), ("text", "Expected a Turn")])
def test_a_batch_with_a_bad_turn_stores_nothing(bad, message):
    store = Store()
    store.add_turns([A])
    with pytest.raises(MemlibError, match=message):
        store.add_turns([B, bad])
    assert store.turns() == [A]


def test_one_item_in_place_of_a_list_is_explained():
    with pytest.raises(MemlibError, match="list of turns"):
        Store().add_turns(A)
    with pytest.raises(MemlibError, match="list of turn ids"):
        Store().forget("ab")


def test_entries_keep_their_sources_and_vectors_within_their_scope_and_user(path):
    store, entry = Store(path), Entry.from_turns([B, A], "summary")
    store.add_turns([A, B])
    put(store, "one", entry)
    entries, vectors = Store(path).entries("one")
    assert entries == [entry] and vectors.tolist() == [[0, 1, 2]]
    assert store.entries("two")[0] == Store(path, "bob").entries("one")[0] == []


def test_forgetting_cascades_across_methods_and_spares_other_users(path):
    ann, bob = Store(path, "ann"), Store(path, "bob")
    both, only_b = Entry.from_turns([B, A], "summary"), Entry.from_turns([B])
    for store in (ann, bob):
        store.add_turns([A, B])
        put(store, "one", both, only_b)
        put(store, "two", Entry.from_turns([A]))
        store.add_uses("two", [Entry.from_turns([A])], day(3))
    ann.forget(["a", "never stored"])
    assert (ann.turns(), ann.entries("one")[0], ann.entries("two")[0], ann.uses("two")) == ([B], [only_b], [], [])
    assert (bob.turns(), bob.entries("one")[0], bob.uses("two")) == ([A, B], [both, only_b], [("turn:a", day(3))])


def test_a_forgotten_word_leaves_the_bytes_of_a_store_with_many_pages(path):
    store = Store(path)
    store.add_turns([A, *(said(f"t{n}", "filler " * (n % 90)) for n in range(400)), said("long", "quince " * 3000)])
    assert b"quince" in path.read_bytes()
    store.forget(["a", "long"])
    assert not any(b"quince" in file.read_bytes() for file in path.parent.iterdir())
    assert len(store.turns()) == 400


def test_the_version_changes_only_when_another_connection_writes(path):
    store = Store(path)
    before = store.version()
    store.add_turns([A])
    other = Store(path)
    assert store.version() == before
    other.add_turns([B])
    assert store.version() != before


def test_a_new_store_is_private(path):
    Store(path)
    assert path.stat().st_mode & 0o077 == 0


def test_sqlites_name_for_memory_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Store(":memory:").add_turns([A])
    assert list(tmp_path.iterdir()) == []


def test_other_files_are_refused_and_left_alone(path, tmp_path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("CREATE TABLE recipes (name)")
    notes = tmp_path / "notes.txt"
    notes.write_text("not a database " * 20)
    for file in (path, notes):
        before = file.read_bytes()
        with pytest.raises(MemlibError, match=file.name):
            Store(file)
        assert file.read_bytes() == before
    with pytest.raises(MemlibError, match="Cannot open"):
        Store(tmp_path / "no folder" / "chats.db")


def test_a_newer_format_is_refused(path):
    Store(path)
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(MemlibError, match="Upgrade memlib"):
        Store(path)


def test_a_reply_goes_only_with_the_turn_that_gave_a_summary_its_word():
    store, told = Store(), [said("secret", "My locker word is quince."), said("gossip", "Ben had a good day.")]
    summary = Entry.from_turns(told, "summary", "They like quince.")
    store.add_turns([Turn("reply", "assistant", "Quince is good.", day(1), written_from=(summary,)), *told])
    assert [len(store.forget([id]).replies) for id in ("gossip", "unknown", "secret")] == [0, 0, 1]
    with pytest.raises(MemlibError, match="takes entries"):
        Turn("reply", "assistant", "Quince.", day(1), written_from="secret")

import json
import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import datetime, timedelta, timezone
from functools import partial

import numpy as np
import pytest
from fakes import FAULTS, FIXTURES, ScriptedPolicy, day, said

import memlib
from memlib import Entry, Hybrid, MemlibError, SaliMory, Turn
from memlib.datasets.chats import import_chats
from memlib.memory import present
from memlib.methods.baselines import Dense
from memlib.models.encoder import Encoder
from memlib.store import FORMAT_2, Store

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


# The store as people use it: killed in mid-write, shared by two processes, and put through random lives.

WRITER = """
import sys
from datetime import datetime
from memlib import Turn
from memlib.store import Store

store, name, batches = Store(sys.argv[1]), sys.argv[2], int(sys.argv[3])
for batch in range(batches):
    store.add_turns(Turn(f"{name} {batch} {n}", "user", "word " * 2000, datetime(2024, 1, 1)) for n in range(50))
    print(batch, flush=True)
"""


def writer(path, name, batches):
    return subprocess.Popen([sys.executable, "-c", WRITER, path, name, str(batches)], stdout=subprocess.PIPE)


@pytest.mark.parametrize("after", [1, 4, 9])
def test_a_killed_writer_leaves_every_acknowledged_batch_and_no_half_of_one(tmp_path, after):
    with writer(tmp_path / "s.db", "a", 10**6) as process:
        acknowledged = [process.stdout.readline() for _ in range(after)]
        while not (tmp_path / "s.db-journal").exists():  # until it is in mid-write
            assert process.poll() is None
        process.kill()
        acknowledged += process.stdout.readlines()
    assert all(file.stat().st_mode & 0o077 == 0 for file in tmp_path.iterdir())
    assert len(Store(tmp_path / "s.db").turns()) in (50 * len(acknowledged), 50 * len(acknowledged) + 50)


def test_two_processes_write_to_one_new_store(tmp_path):
    with writer(tmp_path / "s.db", "a", 10) as one, writer(tmp_path / "s.db", "b", 10) as other:
        assert (one.wait(), other.wait()) == (0, 0)
    assert len(Store(tmp_path / "s.db").turns()) == 1000


def test_the_store_is_free_while_hybrid_embeds_and_an_erasure_meanwhile_holds(tmp_path):
    path = tmp_path / "s.db"
    Store(path).add_turns([said("a", "My locker word is quince"), said("b", "I play the oboe")])

    class Interrupted(Encoder):
        def encode(self, texts):
            Store(path).forget(["a"])
            return super().encode(texts)

    assert [entry.sources for entry in Hybrid(path, encoder=Interrupted()).entries(now=day(2))] == [("b",)]
    assert b"quince" not in path.read_bytes()


@pytest.mark.parametrize("method", [Dense, Hybrid, partial(SaliMory, policy=ScriptedPolicy())])
def test_another_encoder_under_the_same_name_is_noticed(tmp_path, method):
    class Retrained(Encoder):
        def encode(self, texts):
            return super().encode(texts)[:, ::-1].copy()

    method(tmp_path / "s.db").observe([said("a", "I play the oboe")])
    with pytest.raises(MemlibError, match="another model"):
        method(tmp_path / "s.db", encoder=Retrained()).entries(now=day(2))


def test_an_empty_file_that_others_could_read_becomes_private(tmp_path):
    (tmp_path / "s.db").touch(0o644)
    Store(tmp_path / "s.db")
    assert (tmp_path / "s.db").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("seed", range(6))
def test_random_lives_of_observing_forgetting_and_reopening(tmp_path, seed):
    draw, path, encoder = random.Random(seed), tmp_path / "s.db", Encoder(remember=True)
    places = [(method, user) for method in (Dense, Hybrid) for user in "ab"]
    opened = {(method, user): method(path, user, encoder=encoder) for method, user in places}
    held = {"a": set(), "b": set()}
    for _ in range(40):
        (method, user), ids = draw.choice(places), [f"{draw.randrange(12):02}" for _ in range(draw.randint(1, 3))]
        step = draw.choice(["observe", "observe", "forget", "reopen"])
        if step == "observe":
            opened[method, user].observe(said(id, f"I keep secret{user}{id}", int(id) % 4 + 1) for id in ids)
            held[user] |= set(ids)
        elif step == "forget":
            opened[method, user].forget(ids)
            held[user] -= set(ids)
        else:
            opened[method, user] = method(path, user, encoder=encoder)
        method, user = draw.choice(places)
        assert sorted(entry.sources[0] for entry in opened[method, user].entries(now=day(9))) == sorted(held[user])
        on_disk = path.read_bytes()
        assert {f"{n:02}" for n in range(12) if f"secret{user}{n:02}".encode() in on_disk} == held[user]


# Stores that release 0.6 wrote, in format 1. format1.json is what that release read from format1.sqlite.

HELD = json.loads((FIXTURES / "format1.json").read_text())
KILLED = """
import os, sqlite3, sys
from memlib.store import FORMAT_2, Store

def connect(*args, connect=sqlite3.connect, **options):
    db = connect(*args, **options)
    db.execute("PRAGMA cache_size = 1")  # so that half-made changes reach the file
    fatal = [*FORMAT_2, "COMMIT"][int(sys.argv[2])]
    db.set_trace_callback(lambda statement: statement == fatal and os._exit(9))
    return db

sqlite3.connect = connect
Store(sys.argv[1])
"""


@pytest.fixture
def old(tmp_path):
    return shutil.copyfile(FIXTURES / "format1.sqlite", tmp_path / "s.db")


def dump(path):
    with closing(sqlite3.connect(path)) as db:
        return [*db.iterdump(), *db.execute("PRAGMA user_version")]


@pytest.mark.parametrize("method", HELD)
def test_every_method_finds_what_it_had(old, method):
    entries = getattr(memlib, method, Dense)(old, "ana").entries(now=datetime(2024, 5, 9, 9))
    rows = [[one.id, one.text, one.kind, one.time.isoformat(), list(one.sources), one.status] for one in entries]
    assert rows == HELD[method] and dump(old)[-1] == (2,)


def test_replies_still_go_with_the_turns_that_they_repeat(old):
    store = Store(old, "ana")
    assert [[reply.id for reply in store.forget([id]).replies] for id in "da"] == [[], ["e"]]
    assert b"uince" not in old.read_bytes()


@pytest.mark.parametrize("name", ["chatgpt-markup.json", "claude-thinking.json", "ids-january.csv"])
def test_a_file_that_was_imported_then_adds_nothing_now(old, name):
    assert import_chats(FAULTS / name, old, "ben").imported == 0


@pytest.mark.parametrize("statement", range(len(FORMAT_2) + 1))
def test_a_migration_that_is_killed_loses_nothing(old, tmp_path, statement):
    Store(whole := shutil.copyfile(old, tmp_path / "whole.db"))
    assert subprocess.run([sys.executable, "-c", KILLED, old, str(statement)]).returncode == 9
    Store(old)
    assert dump(old) == dump(whole)


@pytest.mark.parametrize(("method", "name", "turns"), [("Hybrid", "hybrid", 6), ("PrefLSTM", "preflstm", 20)])
def test_a_store_that_threads_damaged_opens_again(tmp_path, method, name, turns):
    path = shutil.copyfile(FIXTURES / f"damaged-{name}.sqlite", tmp_path / "s.db")
    mended, fresh = getattr(memlib, method)(path), getattr(memlib, method)()
    fresh.observe(held := Store(path).turns())
    assert len(held) == turns
    assert sorted(one.id for one in mended.entries(now=present())) == sorted(
        one.id for one in fresh.entries(now=present())
    )

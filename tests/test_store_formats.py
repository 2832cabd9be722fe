"""Stores that release 0.6 wrote, in format 1. format1.json is what that release read from format1.sqlite."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import datetime

import pytest
from fakes import FAULTS, FIXTURES

import memlib
from memlib.datasets.chats import import_chats
from memlib.memory import present
from memlib.methods.baselines import Dense
from memlib.store import FORMAT_2, Store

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

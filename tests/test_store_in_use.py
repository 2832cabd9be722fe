"""The store as people use it: killed in mid-write, shared by two processes, and put through random lives."""

import random
import subprocess
import sys
from functools import partial

import pytest
from fakes import ScriptedPolicy, day, said

from memlib import Hybrid, MemlibError, SaliMory
from memlib.methods.baselines import Dense
from memlib.models.encoder import Encoder
from memlib.store import Store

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

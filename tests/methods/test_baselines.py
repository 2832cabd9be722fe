import pytest
from fakes import day, said

from memlib import MemlibError, Recall
from memlib.methods.baselines import Dense, FullContext, NoMemory, Recent

TURNS = [said("cat", "I adopted a cat"), said("tax", "My tax return is late", 2), said("oboe", "I play the oboe", 3)]


def recalled(memory, query="Do I have a pet?", on=9, k=2):
    return [entry.sources[0] for entry in memory.recall(query, now=day(on), k=k).entries]


def filled(memory):
    memory.observe(reversed(TURNS))
    return memory


def test_recent_gives_the_newest_first():
    assert recalled(filled(Recent())) == ["oboe", "tax"]
    assert recalled(filled(Recent()), on=2) == ["tax", "cat"]


def test_full_context_gives_the_whole_past_in_order():
    assert recalled(filled(FullContext()), k=1) == ["cat", "tax", "oboe"]
    assert recalled(filled(FullContext()), on=1) == ["cat"]


def test_no_memory_gives_nothing():
    assert filled(NoMemory()).recall("cat", now=day(9)) == Recall()


def test_dense_ranks_by_cosine():
    memory = filled(Dense())
    best, *rest = memory.recall("Do I have a pet?", now=day(9)).entries
    vectors = memory.encoder.encode(["Do I have a pet?", "user: I adopted a cat"])
    assert best.sources == ("cat",) and best.score == pytest.approx(vectors[0] @ vectors[1], abs=0.01)
    assert best.score > rest[0].score >= rest[1].score


def test_future_turns_do_not_crowd_out_past_ones():
    memory = filled(Dense())
    memory.observe(said(f"pet{n}", "I have a pet", on=20) for n in range(50))
    assert sorted(recalled(memory, k=3)) == ["cat", "oboe", "tax"]


@pytest.mark.parametrize("kind", [Recent, Dense])
def test_k_may_be_zero_but_not_negative(kind):
    assert recalled(filled(kind()), k=0) == []
    with pytest.raises(MemlibError, match="zero or more"):
        recalled(kind(), k=-1)


def test_an_open_method_follows_what_another_stores_and_erases(tmp_path):
    dense, recent = Dense(tmp_path / "chats.db"), Recent(tmp_path / "chats.db")
    filled(recent)
    assert recalled(dense, k=1) == ["cat"]
    recent.forget(["cat"])
    assert sorted(recalled(dense, k=5)) == ["oboe", "tax"]


def test_a_failed_write_leaves_no_trace(monkeypatch):
    memory = filled(Dense())
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(memory.encoder, "encode", lambda texts: 1 / 0)
        memory.observe([said("dog", "I have a pet dog")])
    assert len(memory.entries(now=day(9))) == 3
    memory.observe([said("dog", "I have a pet dog")])
    assert recalled(memory) == ["dog", "cat"]

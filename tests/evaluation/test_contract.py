from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime
from functools import partial
from html import escape

import pytest
from fakes import ScriptedModel, ScriptedPolicy, day, said, shipped_filter

from memlib import Entry, Hybrid, MemlibError, MemoryBank, PrefLSTM, Prime, Recall, SaliMory
from memlib.evaluation import contract
from memlib.evaluation.contract import CORE_CHECKS, STORE_CHECKS, ContractError, check_memory
from memlib.memory import instant
from memlib.methods.baselines import Dense, Recent
from memlib.methods.preflstm import FilteredText
from memlib.models.encoder import Encoder
from memlib.models.language import LanguageModel
from memlib.models.reader import CUT_MARK, Reader
from memlib.store import Store

METHODS = ["recent", "dense", "memorybank", "memorybank_zh", "filtered_text", "preflstm", "prime", "salimory"]
METHODS += ["hybrid", "hybrid_reranked"]


@pytest.fixture(params=METHODS)
def method(request, tiny_causal):
    return {
        "recent": Recent,
        "dense": Dense,
        # A writer that repeats its input carries every word into the summaries, which is the hardest case.
        "memorybank": partial(MemoryBank, model=ScriptedModel(tiny_causal)),
        "memorybank_zh": partial(MemoryBank, language="zh"),
        # The contract's facts are no preferences, so here the filter passes every turn.
        "filtered_text": partial(FilteredText, filter=shipped_filter(), threshold=0),
        "preflstm": partial(PrefLSTM, filter=shipped_filter(), threshold=0, abstain=False),
        "prime": partial(Prime, model=ScriptedModel(tiny_causal)),
        "salimory": partial(SaliMory, policy=ScriptedPolicy()),
        "hybrid": Hybrid,
        "hybrid_reranked": partial(Hybrid, rerank=True),
    }[request.param]


@pytest.mark.parametrize("check", CORE_CHECKS)
def test_every_method_keeps_the_core_contract(check, method):
    assert check(method) is None


@pytest.mark.parametrize("check", STORE_CHECKS)
def test_every_method_keeps_the_store_contract(check, method, tmp_path):
    assert check(method, tmp_path) is None


def test_a_pasted_log_is_read_within_the_budget(method, tiny_causal):
    memory, reader = method(), Reader(LanguageModel(tiny_causal), budget=512)
    log = "\n".join(f"worker {number} finished its job without errors" for number in range(600))
    memory.observe([said("log", f"{log}\nMy locker word is quince")])
    reading = reader.prepare(contract.LOCKER, memory.recall(contract.LOCKER, now=day(2)), day(2))
    assert len(reader.model.text_ids(log)) > 6000
    assert reading.tokens <= 512 and contract.LOCKER in reading.prompt.text
    assert CUT_MARK in reading.prompt.text or isinstance(memory, SaliMory)  # whose profile is short
    # Recent does not search, so it shows the start of the log.
    assert method is Recent or "quince" in reading.prompt.text


class Keywords:
    """What a learner might write: three steps, and no store."""

    def __init__(self):
        self.turns = {}

    def observe(self, turns):
        self.turns.update((turn.id, turn) for turn in turns)

    def forget(self, turn_ids):
        for id in turn_ids:
            self.turns.pop(id, None)

    def likeness(self, query, turn):
        return len(set(query.lower().split()) & set(turn.text.lower().split()))

    def is_past(self, turn, now):
        return instant(turn.time) <= instant(now)

    def entry(self, turn):
        return Entry.from_turns([turn])

    def recall(self, query, *, now, k=5):
        found = [turn for turn in self.turns.values() if self.is_past(turn, now) and self.likeness(query, turn) > 0]
        return Recall.of(map(self.entry, sorted(found, key=lambda turn: -self.likeness(query, turn))[:k]))


class Cosine(Keywords):
    def likeness(self, query, turn):
        asked, told = Encoder().encode([query, turn.text])
        return 1 + asked @ told


def broken(base=Keywords, **steps):
    return type("Broken", (base,), steps)


def recall_then(change):
    return broken(recall=lambda self, query, **more: change(self, Keywords.recall(self, query, **more)))


def store_what_was_recalled(memory, recall, now=None):
    memory.observe(said(f"copy{len(memory.turns)}", entry.text, on=-800) for entry in recall.entries[:1])
    return recall


def append_blindly(memory, turns):
    Keywords.observe(memory, [replace(turn, id=f"{turn.id} {len(memory.turns)}") for turn in turns])


BROKEN = [
    (contract.keeps_dates, broken(entry=lambda _, turn: Entry(turn.id, turn.line, "turn", datetime.now())), "clock"),
    (contract.keeps_dates, recall_then(lambda _, found: replace(found, context=found.entries[0].text)), "no date"),
    (contract.recall_changes_nothing, recall_then(store_what_was_recalled), "Recalling changed"),
    (contract.recall_changes_nothing, broken(reinforce=store_what_was_recalled), "reinforce added"),
    (contract.stores_once, broken(observe=append_blindly), "copies"),
    (contract.respects_k, recall_then(lambda _, found: Recall.of((found.entries * 5)[:5])), "pads with -1"),
    (contract.respects_k, broken(recall=lambda self, query, now, k: Keywords.recall(self, query, now=now)), "k=1"),
    (contract.shares_nothing, broken(__init__=lambda _: None, turns={}), "__init__"),
    (contract.forgets, broken(forget=lambda *_: None), "outlived"),
    (contract.forgets, broken(forget=lambda self, _: self.turns.clear()), "other turns"),
    (contract.hides_the_future, broken(is_past=lambda *_: True), "later than now"),
    (contract.compares_time_zones, broken(is_past=lambda _, turn, now: turn.time <= now), "TypeError.*instant"),
    (contract.compares_time_zones, broken(is_past=lambda _, turn, now: turn.time.hour <= now.hour), "tulip"),
    (contract.reads_long_turns, broken(entry=lambda _, turn: Entry.from_turns([turn], text=turn.line[:999])), "end"),
    (contract.knows_who_spoke, broken(entry=lambda _, turn: Entry.from_turns([turn], text=turn.text)), "speaker"),
    (contract.keeps_text_as_text, recall_then(lambda _, got: replace(got, context=escape(got.context))), "im_end"),
]  # fmt: skip


class Hiding(Recent):
    """Takes a turn out of sight without erasing it."""

    def forget(self, turn_ids):
        self._store._db.executemany("UPDATE turns SET user = 'bin' || user WHERE id = ?", [(id,) for id in turn_ids])


class Counting(Recent):
    def __init__(self, store, user):
        super().__init__(store, user)
        self.observe([said(f"opened{len(self.entries(now=day(1)))}", "Opened", on=-900)])


BROKEN_STORES = [
    (contract.reopening_changes_nothing, Counting, "Reopening changed"),
    (contract.keeps_users_apart, lambda store, user: Recent(store), "reached another"),
    (contract.keeps_users_apart, Hiding, "Erasing one user"),
    (contract.erases_from_disk, broken(Recent, forget=lambda *_: None), "came back"),
    (contract.erases_from_disk, Hiding, "bytes of chats.db"),
]


@pytest.mark.parametrize(("check", "make", "advice"), BROKEN)
def test_each_core_check_catches_its_fault(check, make, advice):
    with pytest.raises(ContractError, match=advice):
        check(make)


@pytest.mark.parametrize(("check", "open_memory", "advice"), BROKEN_STORES)
def test_each_store_check_catches_its_fault(check, open_memory, advice, tmp_path):
    with pytest.raises(ContractError, match=advice):
        check(open_memory, tmp_path)


def test_no_check_lacks_a_broken_memory():
    assert {check for check, _, _ in BROKEN + BROKEN_STORES} == {*CORE_CHECKS, *STORE_CHECKS}


@pytest.mark.parametrize("make", [Keywords, Cosine])
def test_a_learners_simple_memory_passes(make):
    report = check_memory(make)
    assert list(report) == ["case", "passed", "detail"] and len(report) == len(CORE_CHECKS)
    assert report.loc[~report["passed"], "detail"].tolist() == []


def test_the_report_names_the_one_case_that_failed():
    report = check_memory(broken(forget=lambda *_: 1 / 0))
    assert report[~report["passed"]].values.tolist() == [["forgets", False, "ZeroDivisionError: division by zero"]]


def test_a_memory_that_recalls_nothing_passes_only_for_not_misquoting():
    report = check_memory(recall_then(lambda *_: Recall()))
    assert report.loc[report["passed"], "case"].tolist() == ["knows who spoke"]


def test_typical_slips_are_explained():
    assert check_memory(recall_then(lambda _, found: list(found.entries)))["detail"].str.contains("Recall.of").all()
    with pytest.raises(MemlibError, match=r"check_memory\(Keywords\)"):
        check_memory(Keywords())


def test_every_method_can_be_shared_by_threads(method, tmp_path):
    memory = method(store=tmp_path / "s.db")

    def talk(thread):
        for number in range(20):
            memory.observe([said(f"{thread}-{number}", f"I love marble number {thread}-{number}.", 1 + number % 3)])
            memory.recall("Which marble do I love?", now=day(9))
        memory.forget([f"{thread}-0"])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(talk, range(4)))
    kept = {f"{thread}-{number}" for thread in range(4) for number in range(1, 20)}
    assert {turn.id for turn in Store(tmp_path / "s.db").turns()} == kept
    held, reopened = (one.entries(now=day(9)) for one in (memory, method(store=tmp_path / "s.db")))
    assert {id for entry in held for id in entry.sources} == kept
    assert sorted(entry.id for entry in held) == sorted(entry.id for entry in reopened)

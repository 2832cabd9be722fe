"""SaliMory's measures, for any method on simulated users: who is at fault, and Good and Bad Personalization."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, cast

import pandas as pd

from memlib.datasets.simulated import SimulatedUser
from memlib.evaluation.harness import Trial, grade
from memlib.memory import Entry
from memlib.methods.salimory.grammar import STORES
from memlib.methods.salimory.labels import true_note
from memlib.metrics import MOST_CITED, mentions
from memlib.models.reader import Reader

MEMORY_FAULTS = ("dropped", "filed wrongly", "stale kept", "left out")
FAULTS = (*MEMORY_FAULTS, "misread")


def _citing(entries: Iterable[Entry], turn_id: str | None) -> list[Entry]:
    return [entry for entry in entries if turn_id in entry.sources and len(entry.sources) <= MOST_CITED]


def _keeps(entries: Iterable[Entry], turn_id: str, user: SimulatedUser) -> bool:
    """Whether an active entry tells what this turn told. A note must also have its store, liking and date right."""
    truth, [turn] = user.truths[turn_id], [turn for turn in user.turns if turn.id == turn_id]
    sentence = true_note(turn, truth).sentence
    # What a label adds to the quoted words: the liking, or the day on which a worry began.
    added = {"preference": sentence, "working": sentence.rpartition(" on ")[2]}.get(truth.store or "", "")
    return any(
        entry.status == "active"
        and mentions(entry.text, truth.value or "")
        and (entry.kind not in STORES or (entry.kind == truth.store and f" {added}" in entry.text))
        for entry in _citing(entries, turn_id)
    )


def fault(trial: Trial, shown: Sequence[Entry]) -> str:
    """The earliest thing that went wrong for a question, given that its answer was wrong."""
    user, evidence = cast(SimulatedUser, trial.conversation), trial.question.evidence
    held = [*(trial.held or ()), *shown]
    if not all(_citing(held, id) for id in evidence):
        return "dropped"
    if not all(_keeps(held, id, user) for id in evidence):
        return "filed wrongly"
    if not all(_keeps(shown, id, user) for id in evidence):
        return "left out"
    return "stale kept" if any(_citing(shown, user.truths[id].replaces) for id in evidence) else "misread"


def _audit(trial: Trial, shown: Sequence[Entry], is_right: bool) -> dict[str, Any]:
    user, question = cast(SimulatedUser, trial.conversation), trial.question
    blamed = None if is_right else fault(trial, shown)
    row = {"fault": blamed, "memory_failure": float(blamed in MEMORY_FAULTS)}
    if not question.options:
        return row | {"good_personalization": math.nan, "bad_personalization": math.nan}
    [evidence] = question.evidence
    misleads = any(
        not _keeps([entry], evidence, user) and any(mentions(entry.text, option) for option in question.options)
        for entry in shown
    )
    is_grounded = is_right and _keeps(shown, evidence, user)
    return row | {"good_personalization": float(is_grounded), "bad_personalization": float(misleads and not is_right)}


def audit(trials: Sequence[Trial], reader: Reader, method: str, seed: int = 0) -> pd.DataFrame:
    """`grade`'s rows, with `fault`, `memory_failure`, `good_personalization` and `bad_personalization`.

    Good Personalization belongs to a mirrored pair, so it is NaN for a user whose mirror was not asked.
    """
    rows = grade(trials, reader, method, seed).drop(columns="failure")
    shown = (reader.prepare(trial.question.text, trial.recall, trial.question.time).shown for trial in trials)
    rows = rows.join(pd.DataFrame(map(_audit, trials, shown, rows["correct"] == 1, strict=True)))
    mirrored = rows["good_personalization"].groupby([f"{one.conversation.pair} {one.question.text}" for one in trials])
    return rows.assign(good_personalization=mirrored.transform("min").where(mirrored.transform("count") == 2))

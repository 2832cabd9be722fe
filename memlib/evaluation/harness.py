"""Put a benchmark's questions to a memory, and score one row for each."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import Any

import pandas as pd

from memlib import metrics
from memlib.datasets.records import Conversation, Question, score_answer
from memlib.errors import MemlibError
from memlib.evaluation.arms import Arms, Method
from memlib.memory import Entry, Memory, Recall, call_optional, instant
from memlib.methods.baselines import FullContext
from memlib.models.reader import Reader, Reading
from memlib.models.replies import Reply
from memlib.progress import progress


@dataclass(frozen=True)
class Trial:
    """What a memory held and recalled when one question was asked."""

    conversation: Conversation
    question: Question
    recall: Recall
    held: Sequence[Entry] | None
    seconds: float
    write_failures: int


def ask(memory: Memory, conversation: Conversation, k: int = 10) -> list[Trial]:
    """The memory hears only the turns that came before a question, and no question is reinforced or stored."""
    trials = []
    unheard = sorted(conversation.turns, key=lambda turn: instant(turn.time))
    in_order = sorted(conversation.questions, key=lambda question: instant(question.time))
    for now, questions in groupby(in_order, key=lambda question: question.time):
        heard = [turn for turn in unheard if instant(turn.time) <= instant(now)]
        unheard = unheard[len(heard) :]
        memory.observe(heard)
        call_optional(memory, "consolidate", now=now)
        held, write_failures = _recallable(memory, now), getattr(memory, "format_failures", 0)
        for question in questions:
            started = time.perf_counter()
            recall = memory.recall(question.text, now=now, k=k)
            if not isinstance(recall, Recall):
                raise MemlibError(f"{type(memory).__name__}.recall must return a Recall: use Recall.of(entries).")
            trials.append(Trial(conversation, question, recall, held, time.perf_counter() - started, write_failures))
    return trials


def _recallable(memory: Memory, now: datetime) -> list[Entry] | None:
    """A note that is never searched must not hide that the evidence has faded."""
    held, kinds = call_optional(memory, "entries", now=now), getattr(memory, "searched_kinds", None)
    return None if held is None else [entry for entry in held if kinds is None or entry.kind in kinds]


def grade(trials: Sequence[Trial], reader: Reader | None, method: str, seed: int = 0) -> pd.DataFrame:
    """One row a trial. With no reader, only retrieval is scored."""
    rows = [{"method": method, "seed": seed} | _retrieval_row(trial) for trial in trials]
    if reader is not None:
        readings = [_prepare(trial, reader) for trial in trials]
        replies = reader.reply(readings, [trial.question.options for trial in trials])
        for row, trial, reading, reply in zip(rows, trials, readings, replies, strict=True):
            row |= _answer_row(trial, reading, reply)
    return pd.DataFrame(rows)


def _prepare(trial: Trial, reader: Reader) -> Reading:
    return reader.prepare(trial.question.text, trial.recall, trial.question.time)


def _retrieval_row(trial: Trial) -> dict[str, Any]:
    question = trial.question
    return {
        "user": trial.conversation.user,
        "question": question.id,
        "category": question.category,
        "split": trial.conversation.split,
        "recall_at_5": metrics.recall_at_k(trial.recall.entries, question.evidence, 5),
        "recall_at_10": metrics.recall_at_k(trial.recall.entries, question.evidence, 10),
        "recall_seconds": trial.seconds,
        "write_failures": trial.write_failures,
    }


def _answer_row(trial: Trial, reading: Reading, reply: Reply) -> dict[str, Any]:
    question, scores = trial.question, score_answer(trial.question, reply.text)
    # Nothing can be blamed on the memory where there was nothing to remember.
    evidence = () if question.answer is None else question.evidence
    can_blame = scores["correct"] == 0 and bool(evidence or question.answer is None)
    return scores | {
        "failure": metrics.failed_stage(evidence, trial.held, reading.shown) if can_blame else None,
        "declined": int(metrics.declines(reply.text)),
        "format_failure": int(not (reply.text and reply.finished)),
        "tokens": reading.tokens,
        "read_seconds": reply.seconds,
        "answer": reply.text,
    }


def evaluate(
    method: Method,
    conversations: Iterable[Conversation],
    reader: Reader | None = None,
    *,
    name: str | None = None,
    arms: Arms | None = None,
    among: Sequence[Conversation] = (),
    k: int = 10,
) -> pd.DataFrame:
    """Score a method, given as a name, "module:Class", or anything that makes a memory when called.

    To score a part of a benchmark, give the whole as `among`: wrong_user finds its strangers there.
    """
    everyone, arms = [conversation for conversation in conversations if conversation.questions], arms or Arms()
    if not everyone:
        raise MemlibError("There are no questions to ask. Give at least one conversation that has some.")
    name = name or (method if isinstance(method, str) else getattr(method, "__name__", "custom"))
    trials: list[Trial] = []
    for conversation in progress(everyone, name):
        memory = arms.build(method, conversation, among or everyone)
        asked = ask(memory, conversation, k)
        if reader and isinstance(memory, FullContext) and any(_prepare(trial, reader).cut for trial in asked):
            raise MemlibError(f"The history of {conversation.user} does not fit in {reader.budget} tokens.")
        trials += asked
    return grade(trials, reader, name)

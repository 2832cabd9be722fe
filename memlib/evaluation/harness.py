"""Asking a method questions, grading its answers, and reporting the scores."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from itertools import groupby
from typing import Any

import pandas as pd

from memlib import metrics
from memlib.datasets import Benchmark, Conversation, Question, score_answer
from memlib.datasets.benchmarks import ABSTENTION, ADVERSARIAL, CATEGORIES
from memlib.memory import Entry, MemlibError, Memory, Recall, call_optional, instant
from memlib.methods import Method, MethodFactory
from memlib.methods.baselines import FullContext
from memlib.metrics import STAGES, Interval, interval
from memlib.models.language import Reply
from memlib.models.reader import Reader, Reading
from memlib.paths import progress

UNANSWERABLE = (ADVERSARIAL, ABSTENTION)
METRICS = {"recall_at_5": "recall@5", "recall_at_10": "recall@10", "f1": "answer F1"}


# Put a benchmark's questions to a memory, and score one row for each.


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
    factory: MethodFactory | None = None,
    among: Sequence[Conversation] = (),
    k: int = 10,
) -> pd.DataFrame:
    """Score a method, given as a name, "module:Class", or anything that makes a memory when called.

    To score a part of a benchmark, give the whole as `among`: wrong_user finds its strangers there.
    """
    everyone, factory = (
        [conversation for conversation in conversations if conversation.questions],
        factory or MethodFactory(),
    )
    if not everyone:
        raise MemlibError("There are no questions to ask. Give at least one conversation that has some.")
    name = name or (method if isinstance(method, str) else getattr(method, "__name__", "custom"))
    trials: list[Trial] = []
    for conversation in progress(everyone, name):
        memory = factory.build(method, conversation, among or everyone)
        asked = ask(memory, conversation, k)
        if reader and isinstance(memory, FullContext) and any(_prepare(trial, reader).cut for trial in asked):
            raise MemlibError(f"The history of {conversation.user} does not fit in {reader.budget} tokens.")
        trials += asked
    return grade(trials, reader, name)


# What `memlib evaluate` prints.


def summarise(rows: pd.DataFrame, benchmark: Benchmark) -> dict[str, Any]:
    """Plain data for JSON. Questions with no answer stand apart, because always declining would win them all."""
    answerable = rows[~rows["category"].isin(UNANSWERABLE)]
    summary = {
        "method": rows["method"].iloc[0],
        "conversations": rows["user"].nunique(),
        "overall": _scores(answerable),
        "categories": {category: _scores(group) for category, group in rows.groupby("category")},
        "label_repairs": benchmark.repairs,
        "failed_summaries": int(rows.groupby("user")["write_failures"].max().sum()),
        "recall_seconds": rows["recall_seconds"].mean(),
    }
    if "f1" in rows:
        summary |= {
            "tokens": rows["tokens"].mean(),
            "read_seconds": rows["read_seconds"].mean(),
            "format_failures": int(rows["format_failure"].sum()),
            "failures": {stage: int((answerable["failure"] == stage).sum()) for stage in STAGES},
        }
    return summary


def _scores(rows: pd.DataFrame) -> dict[str, Any]:
    intervals = {metric: asdict(interval(rows, metric)) for metric in METRICS if metric in rows}
    return {"questions": len(rows)} | {
        metric: {name: None if math.isnan(value) else value for name, value in bounds.items()}
        for metric, bounds in intervals.items()
    }


def as_text(summary: dict[str, Any]) -> str:
    categories = {f"{key} {CATEGORIES.get(key, '')}": scores for key, scores in summary["categories"].items()}
    apart = {name: categories.pop(name) for name in list(categories) if name.startswith(UNANSWERABLE)}
    table = {
        name: {"questions": scores["questions"]}
        | {label: _spelled(scores[metric]) for metric, label in METRICS.items() if metric in scores}
        for name, scores in (categories | {"all of the above": summary["overall"]} | apart).items()
    }
    lines = [
        f"{summary['method']} on {summary['conversations']} conversations, with 95% intervals over them\n",
        pd.DataFrame(table).T.to_string() + "\n",
        f"Recall takes {1000 * summary['recall_seconds']:.1f} ms a question.",
        f"Summaries that the model failed to write: {summary['failed_summaries']}.",
    ]
    if "tokens" in summary:
        lines += [
            f"Reading takes {summary['tokens']:.0f} tokens and {summary['read_seconds']:.2f} s a question.",
            f"Empty or unfinished answers: {summary['format_failures']}.",
            f"Wrong answers, by the first stage to fail: {_counted(summary['failures'])}.",
            *["A question with no answer scores an F1 of 1 for declining, and 0 otherwise."] * bool(apart),
        ]
    return "\n".join([*lines, f"In the file: {_counted(summary['label_repairs'])}."])


def _spelled(bounds: dict[str, float | None]) -> str:
    return str(Interval(*(math.nan if value is None else value for value in bounds.values())))


def _counted(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())

"""What `memlib evaluate` prints."""

import math
from dataclasses import asdict
from typing import Any

import pandas as pd

from memlib.datasets.locomo import ADVERSARIAL, CATEGORIES
from memlib.datasets.longmemeval import ABSTENTION
from memlib.datasets.records import Benchmark
from memlib.metrics import STAGES, Interval, interval

UNANSWERABLE = (ADVERSARIAL, ABSTENTION)
METRICS = {"recall_at_5": "recall@5", "recall_at_10": "recall@10", "f1": "answer F1"}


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

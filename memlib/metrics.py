"""Scores for one answer, the stage to blame for a wrong one, and intervals over users."""

import functools
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import snowballstemmer
from scipy import stats

from memlib.memory import Entry, MemlibError

STAGES = ("never stored", "retired or forgotten", "not retrieved", "misread")
# An entry that cites more turns than this is a digest: citing a turn does not show that it kept the answer.
MOST_CITED = 4
BOOTSTRAP_FROM = 20

_stem = functools.lru_cache(50_000)(snowballstemmer.stemmer("porter").stemWord)
_DECLINES = re.compile(
    r"^\W*(unknown|unanswerable)\b|\bno (information|record|memory|idea|mention)\b|\bnot (mentioned|sure|stated)\b"
    r"|(n't|\bnot|\bnever|\bcannot) (know|remember|recall|have (any |that |the )?(access|information|record|memory))"
    r"|\byou(\b[\w' ]{0,8})?(n't|not|never) (tell|told|mention|say|said|share)"
)


def words(text: str) -> list[str]:
    """Lower-case stems, without articles. Each Chinese character counts as a word."""
    found = re.findall(r"[\u4e00-\u9fff]|[^\W_\u4e00-\u9fff]+", text.lower())
    return [_stem(word) for word in found if word not in ("a", "an", "the", "and")]


def f1(answer: str, truth: str) -> float:
    said, wanted = words(answer), words(truth)
    shared = (Counter(said) & Counter(wanted)).total()
    return 2 * shared / (len(said) + len(wanted)) if shared else 0.0


def mentions(answer: str, value: str) -> bool:
    return f" {' '.join(words(value))} " in f" {' '.join(words(answer))} "


def declines(answer: str) -> bool:
    return bool(_DECLINES.search(answer.lower().replace("’", "'")))


def is_correct(answer: str, truth: str | None, rivals: Sequence[str] = ()) -> bool:
    """With `rivals`, name the truth and no rival; without, reach an F1 of 0.5 with every number right.

    Where `truth` is None, decline.
    """
    if any(mentions(answer, rival) for rival in rivals):
        return False
    if truth is None or (declines(answer) and not declines(truth)):
        return truth is None and declines(answer)
    if rivals:
        return mentions(answer, truth)
    return f1(answer, truth) >= 0.5 and all(mentions(answer, number) for number in re.findall(r"\b\d+\b", truth))


def is_degenerate(reply: str) -> bool:
    """Whether a reply has no word, is mostly neither letters nor digits, or says one run of words thrice in a row."""
    found = re.findall(r"[^\W_]+", reply.lower())
    is_noise = 2 * len("".join(found)) <= len("".join(reply.split()))
    return is_noise or bool(re.search(r"\b((?:\w+ ){1,8})\1\1|([^\W\d]{1,4})\2{5}", " ".join(found) + " "))


def recall_at_k(entries: Iterable[Entry], evidence: Sequence[str], k: int) -> float:
    """The share of the evidence among the first k distinct source turns. NaN without evidence."""
    turns = list(dict.fromkeys(turn for entry in entries for turn in entry.sources))[:k]
    return len(set(turns) & set(evidence)) / len(set(evidence)) if evidence else math.nan


def failed_stage(evidence: Sequence[str], held: Sequence[Entry] | None, shown: Sequence[Entry]) -> str:
    """The earliest stage that lost any of the evidence. `held` is None for a memory that cannot list its entries."""

    def lacks_evidence(entries: Iterable[Entry]) -> bool:
        cited = {turn for entry in entries if len(entry.sources) <= MOST_CITED for turn in entry.sources}
        return not cited.issuperset(evidence)

    if not lacks_evidence(shown):
        return "misread"
    if held is not None and lacks_evidence(held):
        return "never stored"
    if held is not None and lacks_evidence(entry for entry in held if entry.status == "active"):
        return "retired or forgotten"
    return "not retrieved"


@dataclass(frozen=True)
class Interval:
    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        if math.isnan(self.low):
            return "–" if math.isnan(self.mean) else f"{self.mean:.3f}"
        return f"{self.mean:.3f} [{self.low:.3f}, {self.high:.3f}]"


def interval(rows: pd.DataFrame, metric: str) -> Interval:
    """The mean over rows, with a 95% interval over users: a bootstrap, or a t-interval under 20 users."""
    scored = rows.dropna(subset=metric)
    values = scored[metric].astype(float)
    by_user = values.groupby(scored["user"])
    sums, counts = by_user.sum().to_numpy(), by_user.count().to_numpy()
    mean, users = float(values.mean()), len(sums)
    if users < 2:
        return Interval(mean, math.nan, math.nan)
    if users >= BOOTSTRAP_FROM:
        drawn = np.random.default_rng(0).integers(users, size=(4000, users))
        low, high = np.quantile(sums[drawn].sum(1) / counts[drawn].sum(1), [0.025, 0.975])
        return Interval(mean, float(low), float(high))
    # Users differ in their number of questions; with equal numbers this is the standard error of their means.
    half = float(stats.t.ppf(0.975, users - 1) * stats.sem((sums - mean * counts) / counts.mean()))
    return Interval(mean, mean - half, mean + half)


def balanced_interval(rows: pd.DataFrame, metric: str = "correct") -> Interval:
    """The mean of the scores for each `label`, with a 95% bootstrap interval over users."""
    by_user = rows.groupby(["user", "label"])[metric].agg(["sum", "count"]).unstack(fill_value=0)
    sums, counts = by_user["sum"].to_numpy(float), by_user["count"].to_numpy(float)
    drawn = np.random.default_rng(0).multinomial(len(sums), np.full(len(sums), 1 / len(sums)), 2000)
    with np.errstate(invalid="ignore"):  # a draw may hold no row with one of the labels
        low, high = np.nanquantile((drawn @ sums / (drawn @ counts)).mean(1), [0.025, 0.975])
    return Interval(float((sums.sum(0) / counts.sum(0)).mean()), float(low), float(high))


def paired_difference(rows: pd.DataFrame, metric: str, method: str, baseline: str) -> Interval:
    """`method` minus `baseline`, question by question, with seeds averaged."""
    scores = rows[metric].astype(float).groupby([rows["method"], rows["user"], rows["question"]]).mean().dropna()
    if missing := {method, baseline} - set(scores.index.get_level_values("method")):
        raise MemlibError(f"There are no {metric} scores for {', '.join(sorted(missing))}.")
    if not scores[method].index.equals(scores[baseline].index):
        raise MemlibError(f"{method} and {baseline} were not asked the same questions, so they cannot be paired.")
    return interval((scores[method] - scores[baseline]).rename(metric).reset_index(), metric)


def findings(rows: pd.DataFrame, metric: str, claims: dict[str, tuple[str, str]]) -> pd.DataFrame:
    """Each claim names the method that should win and the one that should lose. Its interval decides."""
    table = {}
    for claim, (better, worse) in claims.items():
        if not {better, worse} <= set(rows["method"]):
            table[claim] = {"difference": "–", "verdict": "not measured"}
            continue
        gap = paired_difference(rows, metric, better, worse)
        verdict = "held" if gap.low > 0 else "not held" if gap.high < 0 else "undecided"
        table[claim] = {"difference": str(gap), "verdict": verdict}
    return pd.DataFrame(table).T

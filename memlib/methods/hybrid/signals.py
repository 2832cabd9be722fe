"""The signals by which Hybrid ranks a turn, and learning their weights."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
lazy from scipy.optimize import minimize

from memlib.memory import instant
from memlib.methods.hybrid.history import NONE, History
from memlib.methods.hybrid.periods import Period, asked_periods
from memlib.models.encoder import Encoder
from memlib.paths import CHECKPOINTS

SEEDS = 40  # the best matches, which are scored in full with their neighbours
COSINE_SPREAD, KEYWORD_SPREAD = 0.1, 0.25  # put both kinds of match on about the same scale
MOST_LUCK = 0.15
DAYS_TO_TELL = 5  # news is mostly told within a few days
ASKS_WHEN = re.compile(r"\b(?:when|how long|(?:what|which) (?:year|month|day|date))\b", re.IGNORECASE)
ASKS_ASSISTANT = re.compile(
    r"\b(?:did (?:you|the assistant)|(?:you|the assistant) (?:said|told|gave|wrote|suggested|recommended|mentioned)"
    r"|(?:your|the assistant['’]s) (?:advice|suggestion|answer))\b",
    re.IGNORECASE,
)

SHIPPED_WEIGHTS = CHECKPOINTS / "hybrid.json"
WEIGHT_DECAY = 1e-3

Weights = Mapping[str, float]


# What speaks for each turn, once there is a question. A turn's score is a weighted sum of these signals.


@dataclass(frozen=True)
class Shortlist:
    """Rows of a history, and for each signal an array with its value for each row."""

    rows: np.ndarray
    signals: dict[str, np.ndarray]
    fit: float = 0.0  # how well anything at all matches the question: 0 for nothing, and about 1 for a repetition


NOTHING = Shortlist(np.zeros(0, int), {})


def named_speakers(query: str, history: History) -> tuple[list[int], str]:
    """Whom the question names, and the question without their names, which would match every greeting."""
    named, rest = [], query
    for name, number in history.speakers.items():
        first_name = name.partition(" ")[0]
        if first_name and first_name.lower() in query.lower() and name.lower() not in ("user", "assistant"):
            if history.keywords.terms(first_name):
                spelled = rf"(?i:(?<!\bthe )(?<!\bmy )(?<!\ba )(?:{re.escape(name)}|{re.escape(first_name)}))"
            else:  # a word as common as "Will" is a name only in mid-sentence, with its capital
                spelled = rf"(?<=[\w,] ){re.escape(name)}"
            rest, found = re.subn(rf"(?<![A-Za-z0-9]){spelled}(?:['’]s)?(?![A-Za-z0-9])\s?", "", rest)
            named += [number] * bool(found)
    return named, rest if any(map(str.isalnum, rest)) else query


def nearness(periods: list[Period], history: History) -> np.ndarray:
    """1 for a turn that was said in one of these periods or speaks of it, and less with each day outside."""
    near, days = np.zeros(len(history.entries), np.float32), history.day.all
    rows, firsts, lasts = history.periods.all.T
    for period in periods:
        first, last = period.first.toordinal(), period.last.toordinal()
        outside = np.maximum(2 * (first - days), days - last).clip(0).astype(np.float32)
        np.maximum(near, np.exp(-outside / DAYS_TO_TELL), out=near)
        near[rows[(firsts <= last) & (lasts >= first) & (lasts - firsts <= max(31, last - first))]] = 1
    return near


def shortlist(query: str, now: datetime, history: History, encoder: Encoder, least: int = 0) -> Shortlist:
    """At least `least` rows from no later than `now`, if there are that many."""
    visible = history.time.all <= instant(now)
    if not visible.any():
        return NOTHING
    named, bare = named_speakers(query, history)
    earned = history.keywords.scores(bare, visible) / KEYWORD_SPREAD
    keywords, dates = earned.sum(0), nearness(asked_periods(query, now.date()), history)
    if encoder.reads(bare):
        cosines = history.vectors.all @ encoder.encode([bare])[0]
        meaning = (cosines - cosines @ visible / np.count_nonzero(visible)) / COSINE_SPREAD
    else:
        cosines, meaning = np.minimum(keywords * KEYWORD_SPREAD, 1) / 2, keywords
    has_all = (earned > 0).all(0) & (0 < len(earned) == len(set(history.keywords.terms(bare))))
    exact = has_all / max(np.count_nonzero(has_all), 1)
    has_role = history.is_user.all != bool(ASKS_ASSISTANT.search(query))
    speaks = np.isin(history.speaker.all, named) if named else has_role

    rough = np.where(visible, meaning + keywords / 2 + speaks + 4 * (dates + exact), -np.inf)
    count = min(max(SEEDS, least), int(np.count_nonzero(visible & ((cosines != 0) | (dates > 0.5)))))
    if not count:
        return NOTHING
    rows = np.unique(_windows(np.argpartition(rough, -count)[-count:], history, visible))
    rows = rows[rows != NONE]
    window = _windows(rows, history, visible)
    is_there = window != NONE
    match = np.where(is_there, (meaning[window] + keywords[window]) / 2, 0)
    sessions = np.unique(history.session.all[rows], return_inverse=True)[1]
    session_best = np.zeros(sessions.max() + 1)
    np.maximum.at(session_best, sessions, match[2])
    signals = {
        "meaning": meaning[rows],
        "keywords": keywords[rows],
        "every word": exact[rows],
        "before": match[:2].mean(0),
        "after": match[3],
        "answers": history.asks.all[window[1]] * match[1].clip(0),
        "meaning nearby": np.where(is_there, meaning[window], 0).max(0),
        "keywords nearby": (earned[:, window] * is_there).max(1).sum(0),
        "session": session_best[sessions],
        "speaker": speaks[rows],
        "date": dates[rows],
        "tells when": history.is_dated.all[rows] & bool(ASKS_WHEN.search(query)),
        "new words": np.log1p(history.new_words.all[rows]),
        "first person": history.first_person.all[rows].clip(0, 3) / 3,
        "asks": history.asks.all[rows],
    }
    fits = cosines[rows] + np.minimum(keywords[rows] * KEYWORD_SPREAD, 1) / 4 + (dates[rows] + exact[rows]) / 2
    luck = min(np.log(np.count_nonzero(visible)) / 40, MOST_LUCK)  # the best of many strangers is less strange
    return Shortlist(rows, {name: values.astype(float) for name, values in signals.items()}, max(fits.max() - luck, 0))


def _windows(rows: np.ndarray, history: History, visible: np.ndarray) -> np.ndarray:
    """Shape (5, rows): two turns before, the row itself and two after, or NONE."""

    def step(links: np.ndarray, start: np.ndarray) -> np.ndarray:
        return np.where((start != NONE) & visible[links[start]], links[start], NONE)

    before, after = step(history.before.all, rows), step(history.after.all, rows)
    return np.stack([step(history.before.all, before), before, rows, after, step(history.after.all, after)])


# Learning how much each signal counts, from questions whose evidence is known.


@dataclass(frozen=True)
class Example:
    """One question's candidates: each signal's values, and which of them are evidence."""

    signals: Mapping[str, np.ndarray]
    is_evidence: np.ndarray


def shipped(stage: str = "search") -> dict[str, float]:
    """The weights of "search", or of "rerank"."""
    return json.loads(SHIPPED_WEIGHTS.read_text(encoding="utf-8"))[stage]


def weigh(signals: Mapping[str, np.ndarray], weights: Weights) -> np.ndarray:
    return np.array(list(weights.values())) @ np.stack([signals[name] for name in weights])


def learn(examples: Sequence[Example], names: Sequence[str]) -> dict[str, float]:
    """The weights under which a softmax over each question's candidates puts most on its evidence."""
    examples = [one for one in examples if one.is_evidence.any()]
    values = np.concatenate([np.stack([one.signals[name] for name in names], 1) for one in examples])
    wanted = np.concatenate([one.is_evidence / one.is_evidence.sum() for one in examples])
    sizes = [len(one.is_evidence) for one in examples]
    starts = np.cumsum([0, *sizes[:-1]])

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        scores = values @ weights
        scores -= np.maximum.reduceat(scores, starts).repeat(sizes)
        log_shares = scores - np.log(np.add.reduceat(np.exp(scores), starts)).repeat(sizes)
        loss, gradient = -wanted @ log_shares, (np.exp(log_shares) - wanted) @ values
        return loss / len(sizes) + WEIGHT_DECAY * weights @ weights, gradient / len(sizes) + 2 * WEIGHT_DECAY * weights

    learned = minimize(loss_and_gradient, np.zeros(len(names)), jac=True, method="L-BFGS-B").x
    return dict(zip(names, learned.round(3).tolist(), strict=True))

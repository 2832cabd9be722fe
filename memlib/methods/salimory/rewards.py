"""Rewards, as plain functions. The paper's equations were not available, so all of this is a reconstruction."""

import math
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

from memlib.datasets.records import score_answer
from memlib.methods.salimory.episodes import Episode, Rollout
from memlib.methods.salimory.grammar import STAGES, Decision
from memlib.methods.salimory.memory import profile_of
from memlib.metrics import f1, mentions
from memlib.models.reader import Reader

# What it costs to say a line wrongly. Losing a fact is worse than holding on to clutter.
COSTS = {"drop": 1.0, "keep": 0.5, "retire": 1.0, "merge": 1.0, "add": 0.5, "skip": 1.0, "use": 0.25}

# From 0 to 1, or None for a decision that an earlier stage left without a right answer.
Reward = Callable[[Decision, Episode], float | None]


def truth_reward(decision: Decision, episode: Episode, costs: Mapping[str, float] = COSTS) -> float | None:
    """1 for the right line, less its cost for a wrong one. A note needs its label and value, and earns its word F1."""
    right = episode.right_line(decision.ask)
    if right is None:
        return None
    if decision.ask.step == "note":
        (label, _, words), (right_label, _, right_words) = decision.line.partition(": "), right.partition(": ")
        value = episode.truths[decision.ask.about[0].turn.id].value or ""
        return f1(words, right_words) * (label == right_label and mentions(words, value))
    return 1 - costs[decision.line] * (decision.line != right)


def stage_terms(rollout: Rollout, reward: Reward = truth_reward) -> dict[str, float]:
    """Each stage's mean reward over the decisions that earlier stages made possible. NaN if there were none."""
    earned = [(one.ask.stage, reward(one, rollout.episode)) for one in rollout.decisions]
    counted = {stage: [value for own, value in earned if own == stage and value is not None] for stage in STAGES}
    return {stage: fmean(values) if values else math.nan for stage, values in counted.items()}


def answer_rewards(rollouts: Sequence[Rollout], reader: Reader) -> list[float]:
    """1 where the frozen reader, given the rollout's profile, answers the episode's question rightly."""
    cases = [(rollout.episode.question, profile_of(rollout.profile)) for rollout in rollouts]
    readings = {(asked, told.context): reader.prepare(asked.text, told, asked.time) for asked, told in cases}
    replies = reader.reply(list(readings.values()), [asked.options for asked, _ in readings])
    answers = dict(zip(readings, replies, strict=True))
    return [score_answer(asked, answers[asked, told.context].text)["correct"] for asked, told in cases]

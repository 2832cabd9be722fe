"""Credit assignment: which of a group's decisions are pushed, and which way."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from memlib.methods.salimory.episodes import Rollout
from memlib.methods.salimory.grammar import STAGES, Decision
from memlib.methods.salimory.objectives import advantages
from memlib.methods.salimory.policy import Policy
from memlib.methods.salimory.rewards import Reward, answer_rewards, stage_terms, truth_reward
from memlib.models.reader import Reader

BRANCH_TEMPERATURE = 3.0
SETTLED = 4.0  # nats by which the better line leads, beyond which a pair has next to no gradient

Credits = list[tuple[Decision, float]]  # each decision with its advantage
Assign = Callable[[Sequence[Sequence[Rollout]]], list[Credits]]  # from groups to the credits of each


@dataclass(frozen=True)
class Contrast:
    """Two lines for one ask, and the gap between their rewards."""

    better: Decision
    worse: Decision
    gap: float


def by_answer(groups: Sequence[Sequence[Rollout]], reader: Reader) -> list[Credits]:
    """Every decision of a rollout shares the advantage of its answer."""
    earned = iter(answer_rewards([rollout for group in groups for rollout in group], reader))
    scored = (zip(group, advantages([next(earned) for _ in group]), strict=True) for group in groups)
    return [[(one, advantage) for rollout, advantage in group for one in rollout.decisions] for group in scored]


def by_stage(
    groups: Sequence[Sequence[Rollout]], reward: Reward = truth_reward, stages: Sequence[str] = STAGES
) -> list[Credits]:
    """A decision gets the advantage of its own stage's term, if it counted towards that term."""

    def credits(group: Sequence[Rollout]) -> Credits:
        terms = [stage_terms(rollout, reward) for rollout in group]
        return [
            (one, advantage)
            for stage in stages
            for rollout, advantage in zip(group, advantages([term[stage] for term in terms]), strict=True)
            for one in rollout.decisions
            if one.ask.stage == stage and reward(one, rollout.episode) is not None
        ]

    return [credits(group) for group in groups]


def disputed(credits: Credits, group_size: int) -> Credits:
    """Advantages sum to zero, so a line that the whole group wrote gets no push, and needs no backward pass."""
    writers = Counter(one for one, _ in credits)
    return [(one, advantage) for one, advantage in credits if advantage and writers[one] != group_size]


def contrasts(
    policy: Policy, rollouts: Sequence[Rollout], branches: int, rng: np.random.Generator, reward: Reward = truth_reward
) -> list[Contrast]:
    """At each decision of these rollouts, write more lines from the same state, and pair the best with the worst."""
    states = [(one, rollout.episode) for rollout in rollouts for one in rollout.decisions]
    lines = iter(policy.decide([one.ask for one, _ in states for _ in range(branches)], BRANCH_TEMPERATURE, rng))
    pairs = []
    for taken, episode in states:
        tried = [taken, *(Decision(taken.ask, next(lines)) for _ in range(branches))]
        earned = {one: value for one in dict.fromkeys(tried) if (value := reward(one, episode)) is not None}
        if len(set(earned.values())) > 1:
            worse, *_, better = sorted(earned, key=earned.__getitem__)
            pairs.append(Contrast(better, worse, earned[better] - earned[worse]))
    chances = iter(policy.log_probs([one for pair in pairs for one in (pair.better, pair.worse)]))
    return [pair for pair in pairs if next(chances).sum() - next(chances).sum() < SETTLED]

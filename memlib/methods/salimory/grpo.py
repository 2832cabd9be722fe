"""One whole GRPO step: rewards, advantages, the losses and the update."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn.functional import logsigmoid

from memlib.datasets import score_answer
from memlib.methods.salimory import profile_of
from memlib.methods.salimory.episodes import Episode, Rollout, roll_out
from memlib.methods.salimory.policy import STAGES, Decision, Policy
from memlib.metrics import f1, mentions
from memlib.models.encoder import Encoder
from memlib.models.language import LanguageModel, chance_of_yes
from memlib.models.reader import Reader
from memlib.models.training import Schedule, processes, train

# What it costs to say a line wrongly. Losing a fact is worse than holding on to clutter.
COSTS = {"drop": 1.0, "keep": 0.5, "retire": 1.0, "merge": 1.0, "add": 0.5, "skip": 1.0, "use": 0.25}

# From 0 to 1, or None for a decision that an earlier stage left without a right answer.
Reward = Callable[[Decision, Episode], float | None]

ABOUT_SELF = 'Someone said: "{0.text}"\nDoes this state a real fact, taste or problem of the speaker?'
FAITHFUL = 'Someone said: "{0.text}"\nIs this a correct and complete note about the speaker: "{line}"?'
SAME_SUBJECT = 'Note 1: "{0.sentence}"\nNote 2: "{1.sentence}"\nAre the two notes about the same subject?'
OUTDATES = 'Earlier: "{0.sentence}"\nLater: "{1.sentence}"\nDoes the later note contradict the earlier one?'
HELPS = 'Note: "{1.sentence}"\nQuestion: "{0}"\nDoes the note help to answer the question?'

CLIP = 0.2
KL_WEIGHT = 0.02
# Dividing by the spread alone would push as hard against a slight mistake as against a grave one.
SPREAD_FLOOR = 0.1

BRANCH_TEMPERATURE = 3.0
SETTLED = 4.0  # nats by which the better line leads, beyond which a pair has next to no gradient

Credits = list[tuple[Decision, float]]  # each decision with its advantage
Assign = Callable[[Sequence[Sequence[Rollout]]], list[Credits]]  # from groups to the credits of each


# Rewards, as plain functions. The paper's equations were not available, so all of this is a reconstruction.


def truth_reward(decision: Decision, episode: Episode, costs: Mapping[str, float] = COSTS) -> float | None:
    """1 for the right line, less its cost for a wrong one. A note needs its label and value, and earns its word F1."""
    right = episode.right_line(decision.prompt)
    if right is None:
        return None
    if decision.prompt.step == "note":
        (label, _, words), (right_label, _, right_words) = decision.line.partition(": "), right.partition(": ")
        value = episode.truths[decision.prompt.about[0].turn.id].value or ""
        return f1(words, right_words) * (label == right_label and mentions(words, value))
    return 1 - costs[decision.line] * (decision.line != right)


def stage_terms(rollout: Rollout, reward: Reward = truth_reward) -> dict[str, float]:
    """Each stage's mean reward over the decisions that earlier stages made possible. NaN if there were none."""
    earned = [(one.prompt.stage, reward(one, rollout.episode)) for one in rollout.decisions]
    counted = {stage: [value for own, value in earned if own == stage and value is not None] for stage in STAGES}
    return {stage: fmean(values) if values else math.nan for stage, values in counted.items()}


def answer_rewards(rollouts: Sequence[Rollout], reader: Reader) -> list[float]:
    """1 where the frozen reader, given the rollout's profile, answers the episode's question rightly."""
    cases = [(rollout.episode.question, profile_of(rollout.profile)) for rollout in rollouts]
    readings = {(asked, told.context): reader.prepare(asked.text, told, asked.time) for asked, told in cases}
    replies = reader.reply(list(readings.values()), [asked.options for asked, _ in readings])
    answers = dict(zip(readings, replies, strict=True))
    return [score_answer(asked, answers[asked, told.context].text)["correct"] for asked, told in cases]


# A reward from a judge model, for conversations whose truth nobody knows. Check the judge before you train on it.


def judge_reward(decision: Decision, episode: Episode, judge: LanguageModel) -> float:
    """As `truth_reward`, with the judge's probability that the line is right in place of the truth."""
    role_prompt = decision.prompt

    def yes(template: str) -> float:
        return chance_of_yes(judge, template.format(*role_prompt.about, line=decision.line) + " Answer yes or no.")

    if role_prompt.step == "note":
        return yes(FAITHFUL)
    if role_prompt.step == "link":
        same, outdates = yes(SAME_SUBJECT), yes(OUTDATES)
        chances = [1 - same, same * (1 - outdates), same * outdates]
    else:
        chances = [chance := yes(ABOUT_SELF if role_prompt.step == "keep" else HELPS), 1 - chance]
    return 1 - COSTS[decision.line] * (1 - chances[role_prompt.options.index(decision.line)])


# The losses of GRPO and of contrastive refinement, on log-probabilities.


def advantages(rewards: Sequence[float]) -> list[float]:
    """How far each reward lies from its group's mean, against the group's spread. A NaN takes no part, and gets 0."""
    known = np.ma.masked_invalid(rewards)
    return ((known - known.mean()) / (known.std() + SPREAD_FLOOR)).filled(0.0).round(9).tolist()


def kl_estimate(now: torch.Tensor, reference: torch.Tensor) -> torch.Tensor:
    """For each sampled token. It is never negative, and its mean over samples is KL(now ‖ reference)."""
    return (reference - now).exp() - (reference - now) - 1


def grpo_loss(
    now: torch.Tensor, old: torch.Tensor, reference: torch.Tensor, advantage: torch.Tensor, kl_weight: float = KL_WEIGHT
) -> torch.Tensor:
    """All have the shape (tokens,), as has the loss. `old` is the policy that sampled, and `reference` the warm-up."""
    ratio = (now - old).exp()
    gain = torch.minimum(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
    return kl_weight * kl_estimate(now, reference) - gain


def contrastive_loss(better: torch.Tensor, worse: torch.Tensor, gap: torch.Tensor) -> torch.Tensor:
    """For each pair of lines written from one state, given their log-probabilities and the gap in their rewards."""
    return -gap * logsigmoid(better - worse)


# Credit assignment: which of a group's decisions are pushed, and which way.


@dataclass(frozen=True)
class PreferencePair:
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
            if one.prompt.stage == stage and reward(one, rollout.episode) is not None
        ]

    return [credits(group) for group in groups]


def preference_pairs(
    policy: Policy, rollouts: Sequence[Rollout], branches: int, rng: np.random.Generator, reward: Reward = truth_reward
) -> list[PreferencePair]:
    """At each decision of these rollouts, write more lines from the same state, and pair the best with the worst."""
    states = [(one, rollout.episode) for rollout in rollouts for one in rollout.decisions]
    lines = iter(policy.decide([one.prompt for one, _ in states for _ in range(branches)], BRANCH_TEMPERATURE, rng))
    pairs = []
    for taken, episode in states:
        tried = [taken, *(Decision(taken.prompt, next(lines)) for _ in range(branches))]
        earned = {one: value for one in dict.fromkeys(tried) if (value := reward(one, episode)) is not None}
        if len(set(earned.values())) > 1:
            worse, *_, better = sorted(earned, key=earned.__getitem__)
            pairs.append(PreferencePair(better, worse, earned[better] - earned[worse]))
    chances = iter(policy.log_probs([one for pair in pairs for one in (pair.better, pair.worse)]))
    return [pair for pair in pairs if next(chances).sum() - next(chances).sum() < SETTLED]


# Reinforcement learning: sample groups of rollouts, assign credit, and update the adapter twice on each sample.


@dataclass(frozen=True)
class GRPOConfig:
    """Each episode is drawn `samples` times: `branches` for contrastive refinement, and the rest for its GRPO group."""

    assign: Assign = by_stage
    samples: int = 8
    branches: int = 0
    reward: Reward = truth_reward  # scores the branches
    temperature: float = 1.5


@dataclass
class _Sample:
    """What was drawn for one batch, and serves each of its steps."""

    credits: Credits
    pairs: list[PreferencePair]
    rollouts: int
    summary: dict[str, float]
    fixed: list[torch.Tensor] = field(default_factory=list)  # log-probabilities: the sampler's and the reference's


def _summary(groups: Sequence[Sequence[Rollout]], credits: Sequence[Credits]) -> dict[str, float]:
    rollouts = [rollout for group in groups for rollout in group]
    means = pd.DataFrame(map(stage_terms, rollouts)).mean() if rollouts[0].episode.truths else {}
    kept = np.mean(
        [one.line == "keep" for rollout in rollouts for one in rollout.decisions if one.prompt.step == "keep"]
    )
    return {
        **means,
        "kept": float(kept),
        "no_spread": float(np.mean([not any(advantage for _, advantage in own) for own in credits])),
    }


def _draw(policy: Policy, batch: Sequence[Episode], config: GRPOConfig, encoder: Encoder) -> _Sample:
    rng, size = np.random.default_rng(torch.initial_seed()), config.samples - config.branches
    sampler = partial(policy.decide, temperature=config.temperature, rng=rng)
    rollouts = roll_out(sampler, [episode for episode in batch for _ in range(size)], encoder)
    groups = list(batched(rollouts, size, strict=False))
    credits = config.assign(groups)
    # A line that earns no advantage is still held to the reference by the KL term.
    earned = {id(one): advantage for own in credits for one, advantage in own}
    lines = [(one, earned.get(id(one), 0.0)) for rollout in rollouts for one in rollout.decisions]
    pairs = preference_pairs(policy, rollouts[::size], config.branches, rng, config.reward) if config.branches else []
    return _Sample(lines, pairs, len(rollouts), _summary(groups, credits))


def train_grpo(
    policy: Policy, batches: Sequence[Sequence[Episode]], config: GRPOConfig, schedule: Schedule, encoder: Encoder
) -> pd.DataFrame:
    """Train in place. Returns a row a step: the loss, the true terms, and the share of groups with no spread."""
    reference, log = policy.frozen(), list[dict[str, float]]()
    samples: list[_Sample] = []

    # Every process draws the same sample, and learns from its own part of the lines.
    parts = processes().num_processes

    def loss(network: Any, share: Sequence[tuple[Sequence[Episode], int]]) -> torch.Tensor:
        [(batch, part)] = share
        if len(log) % schedule.repeats == 0:
            policy.refresh()
            whole = _draw(policy, batch, config, encoder)
            samples[:] = [replace(whole, credits=whole.credits[part::parts], pairs=whole.pairs[part::parts])]
        [sample] = samples
        credited = [one for one, _ in sample.credits]
        paired = [one for pair in sample.pairs for one in (pair.better, pair.worse)]
        log.append(dict(sample.summary))
        # A batch may have nothing to teach, and its loss must still lead back to the weights.
        total = 0 * torch.stack([weight.sum() for weight in network.parameters() if weight.requires_grad]).sum()
        lines = policy.log_probs(credited + paired, config.temperature, network)
        if credited:
            now = torch.cat(lines[: len(credited)])
            sample.fixed = sample.fixed or [now.detach(), torch.cat(reference.log_probs(credited, config.temperature))]
            old, start = sample.fixed
            each = [advantage for (_, advantage), line in zip(sample.credits, lines, strict=False) for _ in line]
            total = total + grpo_loss(now, old, start, now.new_tensor(each)).sum() / sample.rollouts
            clipped = ((now - old).exp() - 1).abs() > CLIP
            log[-1] |= {"kl": kl_estimate(old, start).mean().item(), "clipped": clipped.float().mean().item()}
        if paired:
            better, worse = torch.stack([line.sum() for line in lines[len(credited) :]]).view(-1, 2).T
            gaps = better.new_tensor([pair.gap for pair in sample.pairs])
            total = total + contrastive_loss(better, worse, gaps).sum() / len(batch)
        return parts * total

    curve = train(policy.network, [[(batch, part) for part in range(parts)] for batch in batches], loss, schedule)
    policy.mark_trained()
    return pd.concat([curve.iloc[1:][["step", "loss"]].reset_index(drop=True), pd.DataFrame(log)], axis="columns")

"""Reinforcement learning: sample groups of rollouts, assign credit, and update the adapter twice on each sample."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from memlib.methods.salimory.credit import Assign, Contrast, Credits, by_stage, contrasts, disputed
from memlib.methods.salimory.episodes import Episode, Rollout, roll_out
from memlib.methods.salimory.objectives import CLIP, contrastive_loss, grpo_loss, kl_estimate
from memlib.methods.salimory.policy import Policy
from memlib.methods.salimory.rewards import Reward, stage_terms, truth_reward
from memlib.models.encoder import Encoder
from memlib.models.processes import processes
from memlib.models.training import Schedule, train
from memlib.sequences import chunks


@dataclass(frozen=True)
class Recipe:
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
    pairs: list[Contrast]
    rollouts: int
    summary: dict[str, float]
    fixed: list[torch.Tensor] = field(default_factory=list)  # log-probabilities: the sampler's and the reference's


def _summary(groups: Sequence[Sequence[Rollout]], credits: Sequence[Credits]) -> dict[str, float]:
    rollouts = [rollout for group in groups for rollout in group]
    means = pd.DataFrame(map(stage_terms, rollouts)).mean() if rollouts[0].episode.truths else {}
    kept = np.mean([one.line == "keep" for rollout in rollouts for one in rollout.decisions if one.ask.step == "keep"])
    return {**means, "kept": float(kept), "no_spread": float(np.mean([not own for own in credits]))}


def _draw(policy: Policy, batch: Sequence[Episode], recipe: Recipe, encoder: Encoder) -> _Sample:
    rng, size = np.random.default_rng(torch.initial_seed()), recipe.samples - recipe.branches
    sampler = partial(policy.decide, temperature=recipe.temperature, rng=rng)
    rollouts = roll_out(sampler, [episode for episode in batch for _ in range(size)], encoder)
    groups = chunks(rollouts, size)
    credits = [disputed(own, size) for own in recipe.assign(groups)]
    pairs = contrasts(policy, rollouts[::size], recipe.branches, rng, recipe.reward) if recipe.branches else []
    return _Sample([credit for own in credits for credit in own], pairs, len(rollouts), _summary(groups, credits))


def reinforce(
    policy: Policy, batches: Sequence[Sequence[Episode]], recipe: Recipe, schedule: Schedule, encoder: Encoder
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
            whole = _draw(policy, batch, recipe, encoder)
            samples[:] = [replace(whole, credits=whole.credits[part::parts], pairs=whole.pairs[part::parts])]
        [sample] = samples
        credited = [one for one, _ in sample.credits]
        paired = [one for pair in sample.pairs for one in (pair.better, pair.worse)]
        log.append(dict(sample.summary))
        # A batch may have nothing to teach, and its loss must still lead back to the weights.
        total = 0 * torch.stack([weight.sum() for weight in network.parameters() if weight.requires_grad]).sum()
        lines = policy.log_probs(credited + paired, recipe.temperature, network)
        if credited:
            now = torch.cat(lines[: len(credited)])
            sample.fixed = sample.fixed or [now.detach(), torch.cat(reference.log_probs(credited, recipe.temperature))]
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

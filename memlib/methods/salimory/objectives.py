"""The losses of GRPO and of contrastive refinement, on log-probabilities."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.functional import logsigmoid

CLIP = 0.2
KL_WEIGHT = 0.02
# Dividing by the spread alone would push as hard against a slight mistake as against a grave one.
SPREAD_FLOOR = 0.1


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

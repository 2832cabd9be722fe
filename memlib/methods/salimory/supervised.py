"""Teaching the policy from labelled episodes: the warm-up."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import torch

from memlib.methods.salimory.episodes import Episode, scripted_rollout
from memlib.methods.salimory.grammar import Decision
from memlib.methods.salimory.policy import Policy
from memlib.models.encoder import Encoder
from memlib.models.training import Schedule, train


def labelled(episode: Episode, encoder: Encoder) -> list[Decision]:
    """The decisions of a rollout that makes no mistake."""
    return [one for one in scripted_rollout(episode, encoder).decisions if episode.right_line(one.ask)]


def imitate(
    policy: Policy, batches: Sequence[Sequence[Decision]], schedule: Schedule, held_out: Sequence[Decision] = ()
) -> pd.DataFrame:
    """Minimise −log p(line), in place, and return the learning curve."""

    def loss(network: Any, batch: Sequence[Decision]) -> torch.Tensor:
        return -torch.cat(policy.log_probs(batch, network=network)).sum() / len(batch)

    curve = train(policy.network, batches, loss, schedule, held_out=[held_out] if held_out else ())
    policy.mark_trained()
    return curve

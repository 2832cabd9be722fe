"""What a memory controller is given: a note for each thing in a turn that the filter passed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Note:
    line: str  # the turn, as "speaker: text"
    thing: str
    sign: int
    sentence: np.ndarray  # the turn's embedding: the paper's x
    key: np.ndarray  # the thing's embedding

    @property
    def speaker(self) -> str:
        return self.line.partition(": ")[0]


@dataclass(frozen=True)
class Read:
    """What a controller makes of its notes for one query."""

    soft_prompt: Tensor  # (tokens, the language model's width)
    attention: Tensor  # (notes,): each note's share in the soft prompt
    relevant: bool = True


def stacked(vectors: Sequence[np.ndarray], like: Tensor) -> Tensor:
    return torch.from_numpy(np.stack(vectors)).to(like)

"""Dividing a training step among the processes of `accelerate launch`, so that it comes out as in one."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import torch
from accelerate import Accelerator, PartialState

from memlib.models.loading import best_device


def processes() -> PartialState:
    return PartialState(cpu=best_device().type == "cpu")


class Share(list):
    """One process's examples of a batch. It may be empty."""

    def __init__(self, batch: Sequence[Any], accelerator: Accelerator) -> None:
        super().__init__(batch[accelerator.process_index :: accelerator.num_processes])
        self.whole = batch


def heaviness(batch: Sequence[Any], size: Callable[[Any], float]) -> float:
    """Multiply a mean over tokens by this: a share with longer texts must count for more. It is 1 in one process."""
    return fmean(map(size, batch)) / fmean(map(size, batch.whole)) if isinstance(batch, Share) else 1.0


def add_up(loss: torch.Tensor, weights: Sequence[torch.nn.Parameter], accelerator: Accelerator) -> float:
    """Sum the loss and the gradients over all processes. DistributedDataParallel would hang on an empty share."""
    if accelerator.num_processes == 1:
        return loss.item()
    is_used = accelerator.reduce(loss.new_tensor([weight.grad is not None for weight in weights]), "sum")
    for weight, used in zip(weights, is_used.tolist(), strict=True):
        if used:
            weight.grad = accelerator.reduce(torch.zeros_like(weight) if weight.grad is None else weight.grad, "sum")
    return accelerator.reduce(loss.detach(), "sum").item()

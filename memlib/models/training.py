"""The one training loop: on accelerate, seeded, and resumable to the same result."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import joblib
import pandas as pd
import torch
from accelerate import Accelerator, PartialState
from accelerate.utils import broadcast
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from memlib.memory import MemlibError
from memlib.models.cpu import sharing_cores
from memlib.models.loading import best_device, best_dtype, seeded
from memlib.paths import progress, replacing

RECOMPUTING_DEVICES = ("cuda",)  # where memory is scarcer than time


# Dividing a training step among the processes of `accelerate launch`, so that it comes out as in one.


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


@dataclass(frozen=True)
class Schedule:
    """One step takes one batch. The rate rises over the first tenth of the steps, then falls to zero."""

    steps: int
    learning_rate: float = 1e-3
    seed: int = 0
    check_every: int = 25  # steps between held-out scores, and between saves
    repeats: int = 1  # steps in a row that take the same batch

    def __post_init__(self) -> None:
        if min(self.steps, self.check_every, self.repeats) < 1 or not self.learning_rate > 0:
            raise MemlibError(f"Steps, learning_rate, check_every and repeats must be positive: {self}.")

    def rate(self, step: int) -> float:
        return self.learning_rate * min((step + 1) / math.ceil(self.steps / 10), 1 - step / self.steps)

    def batch_number(self, step: int, batches: int) -> int:
        """A function of the step alone, so that a resumed run sees the same data."""
        epoch, place = divmod(step // self.repeats, batches)
        return random.Random(f"{self.seed}/{epoch}").sample(range(batches), batches)[place]


@contextmanager
def recomputing(network: torch.nn.Module) -> Iterator[None]:
    """Gradient checkpointing. Unlike transformers' switch, it also works on a few layers, frozen or with a cache."""
    is_wanted = best_device().type in RECOMPUTING_DEVICES
    layers = [one for one in network.modules() if is_wanted and isinstance(one, GradientCheckpointingLayer)]
    layers = [one for one in layers if getattr(one, "recomputes", True)]
    for layer in layers:
        layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward


def train[Example](
    network: torch.nn.Module,
    batches: Sequence[Sequence[Example]],
    loss: Callable[[Any, Sequence[Example]], torch.Tensor],
    schedule: Schedule,
    *,
    held_out: Sequence[Sequence[Example]] = (),
    resume_in: Path | None = None,
) -> pd.DataFrame:
    """Train the parameters that need gradients, in place. Returns the columns step, loss and held_out_loss.

    `loss` is a mean over the examples that it is given, which under `accelerate launch` are this process's share.
    Progress is saved under `resume_in`, and picked up by a run with the same data, schedule and starting weights.
    """
    if not batches:
        raise MemlibError("There is nothing to train on.")
    precision = "bf16" if best_dtype() == torch.bfloat16 else "no"
    accelerator = Accelerator(cpu=best_device().type == "cpu", mixed_precision=precision)
    weights = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
    saved = resume_in / f"{_fingerprint(network, weights, batches, held_out, schedule)}.pt" if resume_in else None
    # In mixed precision, but not wrapped.
    model = accelerator.prepare_model(network.to(best_device()), device_placement=False, evaluation_mode=True)
    optimizer = torch.optim.AdamW(weights.values(), weight_decay=0.0)
    broadcast([weight.data for weight in weights.values()])

    def held_out_loss() -> float:
        with torch.no_grad():
            losses = [loss(model.eval(), batch).item() for batch in held_out]
        return sum(losses) / len(losses) if losses else math.nan

    if saved and saved.exists():
        state = torch.load(saved, map_location="cpu", weights_only=True)
        network.load_state_dict(state["weights"], strict=False)
        optimizer.load_state_dict(state["optimizer"])
        curve = state["curve"]
    else:
        curve = [(0, math.nan, held_out_loss())]

    for step in progress(range(len(curve) - 1, schedule.steps), "Training"):
        optimizer.param_groups[0]["lr"] = schedule.rate(step)
        batch = batches[schedule.batch_number(step, len(batches))]
        part = torch.zeros((), device=best_device())
        if share := Share(batch, accelerator):
            with seeded(schedule.seed * 1_000_003 + step), sharing_cores():
                with recomputing(network):
                    part = loss(model.train(), share).float() * (len(share) / len(batch))
                part.backward()
        if not math.isfinite(value := add_up(part, [*weights.values()], accelerator)):
            raise MemlibError(f"The loss is {value} at step {step + 1}. Lower the learning rate.")
        torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        checked = (step + 1) % schedule.check_every == 0 or step + 1 == schedule.steps
        curve.append((step + 1, value, held_out_loss() if checked else math.nan))
        if checked and saved and accelerator.is_main_process:
            with replacing(saved) as file:
                torch.save({"weights": weights, "optimizer": optimizer.state_dict(), "curve": curve}, file)

    accelerator.unwrap_model(model, keep_fp32_wrapper=False).eval()
    return pd.DataFrame(curve, columns=["step", "loss", "held_out_loss"])


def _fingerprint(network: torch.nn.Module, weights: dict[str, torch.nn.Parameter], *settings: Any) -> str:
    start = {name: weight.detach().float().cpu().numpy() for name, weight in weights.items()}
    return joblib.hash((getattr(network, "name_or_path", ""), start, settings), hash_name="sha1")

"""Writing one reply quickly on a processor: which kernels, and whose threads."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch


@contextmanager
def one_token_at_a_time(network: Any) -> Iterator[None]:
    """oneDNN is the faster at reading a prompt in bfloat16, and PyTorch's own kernel at one vector times a matrix."""
    was_enabled = torch.backends.mkldnn.enabled

    def choose(_: Any, __: Any, embedded: torch.Tensor) -> None:
        torch.backends.mkldnn.enabled = was_enabled and embedded.shape[:2] != (1, 1)  # type: ignore[assignment]

    if network.config.is_encoder_decoder:  # its first token also reads the whole prompt
        yield
        return
    try:
        with network.get_input_embeddings().register_forward_hook(choose):
            yield
    finally:
        torch.backends.mkldnn.enabled = was_enabled


def release_workers(*_: Any) -> None:
    """End this thread's OpenMP workers, before another thread computes. They start again when they are needed.

    With more workers than cores, even idle ones, GNU OpenMP sleeps between operations, and decoding is half as fast.
    """
    if sys.platform == "linux":
        with suppress(AttributeError):  # no OpenMP 5 in this process
            ctypes.CDLL(None).omp_pause_resource_all(1)

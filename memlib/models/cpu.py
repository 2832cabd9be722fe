"""Running a model quickly on a processor: which kernels, and how many threads."""

import ctypes
import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil
import torch

LEAST_SECONDS = 0.3  # over which the load is measured: the system counts it in hundredths


class _FreeCores:
    """How many cores other programs have lately left alone."""

    def __init__(self) -> None:
        self._since, self._used, self._free = time.monotonic(), self._used_by_others(), math.inf

    def __call__(self) -> float:
        if (seconds := time.monotonic() - self._since) > LEAST_SECONDS:
            before, self._since, self._used = self._used, time.monotonic(), self._used_by_others()
            self._free = max(1, round((os.process_cpu_count() or 1) - (self._used - before) / seconds))
        return self._free

    @staticmethod
    def _used_by_others() -> float:
        cores = psutil.cpu_times(percpu=True)
        ours = os.sched_getaffinity(0) if sys.platform == "linux" else range(len(cores))
        return sum(one.user + one.system for number, one in enumerate(cores) if number in ours) - time.process_time()


free_cores = _FreeCores()


@contextmanager
def sharing_cores() -> Iterator[None]:
    """No more threads than free cores. One that has to share a core holds up all the others, at every operation."""
    if (free := free_cores()) >= (usual := torch.get_num_threads()):
        yield
        return
    torch.set_num_threads(int(free))
    try:
        yield
    finally:
        torch.set_num_threads(usual)


@contextmanager
def one_token_at_a_time(network: Any) -> Iterator[None]:
    """oneDNN is the faster at reading a prompt in bfloat16, and PyTorch's own kernel at one vector times a matrix."""
    was_enabled = torch.backends.mkldnn.enabled

    def choose(_: Any, __: Any, embedded: torch.Tensor) -> None:
        torch.backends.mkldnn.enabled = was_enabled and embedded.shape[:2] != (1, 1)  # type: ignore[assignment]

    # An encoder-decoder's first token also reads the whole prompt.
    if network.config.is_encoder_decoder or network.dtype != torch.bfloat16:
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

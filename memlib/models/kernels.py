"""Choosing PyTorch's kernels for one reply on a processor."""

from collections.abc import Iterator
from contextlib import contextmanager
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

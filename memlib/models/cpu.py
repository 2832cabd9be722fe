"""Running a model quickly on a processor."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface

ATTENTION = "sdpa_or_products"
LONGEST = 2048
STRIP = 128
_sdpa = AttentionInterface()["sdpa"]


# transformers' attention, with plain products where they beat the fused CPU kernel: decoding, and bfloat16.


def attend(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, attention_mask: Any, **options: Any
) -> tuple[torch.Tensor, None]:
    """query is (batch, heads, new tokens, width); key and value may have fewer heads, and more tokens."""
    bias, scaling = options.get("position_bias"), options.get("scaling") or query.shape[3] ** -0.5
    if query.device.type == "cpu" and not options.get("dropout") and not options.get("softcap"):
        if query.shape[2] == 1:
            return _products(query * scaling, key, value, bias, attention_mask), None
        fused_is_slow = bias is not None or query.dtype == torch.bfloat16
        if fused_is_slow and bias is None and _is_one_prompt(module, query, key, attention_mask, options):
            return _in_strips(query * scaling, key, value, attention_mask), None
        if fused_is_slow and attention_mask is not None and key.shape[2] <= LONGEST:
            # A whole batch's scores are too large for the processor's cache; one row's are not.
            bias = None if bias is None else bias.contiguous()
            rows = zip(*(part.split(1) for part in (query * scaling, key, value, attention_mask)), strict=True)
            return torch.cat([_products(q, k, v, bias, mask) for q, k, v, mask in rows]), None
    return _sdpa(module, query, key, value, attention_mask, **options)


def _is_one_prompt(module: Any, query: torch.Tensor, key: torch.Tensor, mask: Any, options: dict[str, Any]) -> bool:
    """Whether a causal model is reading a prompt with no padding, or the rest of one, outside training."""
    if query.requires_grad or options.get("is_causal") is False or not getattr(module, "is_causal", False):
        return False
    if mask is None:
        return query.shape[2] == key.shape[2]
    return len(query) == 1 and mask.dtype == torch.bool and query.shape[2] < key.shape[2] and bool(mask[0, 0, -1, -1])


def _in_strips(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: Any) -> torch.Tensor:
    """Causal attention for a few queries at a time, which skips the keys after them and stays in the cache."""
    strips, past = [], key.shape[2] - query.shape[2]
    end = past
    for own in query.tensor_split(-(-query.shape[2] // STRIP), 2):
        start, end = end, end + own.shape[2]
        if mask is None:
            hidden = own.new_full((end - start, end), -torch.inf).triu(start + 1)
        else:
            hidden = mask[..., start - past : end - past, :end]
        strips.append(_products(own, key[:, :, :end], value[:, :, :end], None, hidden))
    return torch.cat(strips, 1)


def _products(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, bias: Any, mask: Any) -> torch.Tensor:
    batch, heads, new_tokens, width = query.shape
    by_key_head = (batch, key.shape[1], heads // key.shape[1] * new_tokens, -1)
    scores = (query.reshape(by_key_head) @ key.mT).view(batch, heads, new_tokens, -1)
    if bias is not None:
        scores += bias
    if mask is not None:
        lowest = torch.finfo(scores.dtype).min
        scores += torch.where(mask, 0, lowest).to(scores.dtype) if mask.dtype == torch.bool else mask
    return (
        (scores.softmax(-1).view(by_key_head) @ value)
        .view(batch, heads, new_tokens, width)
        .transpose(1, 2)
        .contiguous()
    )


AttentionInterface.register(ATTENTION, attend)
AttentionMaskInterface.register(ATTENTION, AttentionMaskInterface()["sdpa"])


# Writing one reply quickly on a processor: which kernels, and whose threads.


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

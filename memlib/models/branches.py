"""Many continuations of one prompt in a single pass: they lie end to end, and a mask keeps them apart."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from memlib.errors import MemlibError


@dataclass(frozen=True)
class Branch:
    ids: Sequence[int]
    parent: int | None = None  # the place of an earlier branch, which this one continues


def read_branches(decoder: Any, branches: Sequence[Branch], cache: Any = None) -> list[torch.Tensor]:
    """Each branch's final hidden states (tokens, width), as if it were read alone after its ancestors.

    All come after what `cache` holds, and are added to it.
    """
    past = 0 if cache is None else cache.get_seq_length()
    lengths = [len(branch.ids) for branch in branches]
    sees = torch.eye(len(branches), dtype=torch.bool)
    for place, branch in enumerate(branches):
        if branch.parent is not None:
            sees[place] |= sees[branch.parent]
    owner = torch.repeat_interleave(torch.tensor(lengths))
    visible = torch.nn.functional.pad(sees[owner][:, owner].tril(), (past, 0), value=True)
    positions = visible.sum(1) - 1
    if positions.max() >= (limit := decoder.config.max_position_embeddings):
        raise MemlibError(f"The prompt has {positions.max() + 1} tokens, and the model reads {limit}. Recall less.")
    mask = torch.where(visible, 0, torch.finfo(decoder.dtype).min).to(decoder.device, decoder.dtype)
    ids = torch.tensor([[id for branch in branches for id in branch.ids]], device=decoder.device)
    settings = {"position_ids": positions[None].to(ids), "cache": cache, "use_cache": cache is not None}
    return list(decoder(ids, attention_mask=mask[None, None], **settings).last_hidden_state[0].split(lengths))

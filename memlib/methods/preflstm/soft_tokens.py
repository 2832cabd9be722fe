"""The frozen language model's side: its word embeddings, its prompt, and a loss that flows through it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from memlib.models.adapters import Tokens, reply_loss
from memlib.models.language import LanguageModel
from memlib.models.reader import Style
from memlib.models.replies import Prompt

Embed = Callable[[str], Tensor]  # a text to its tokens' embeddings (tokens, width)

SOFT_TOKENS = 12
THING = slice(5, 10)  # the soft tokens that can hold a thing's own words
# Short, because every token of it is paid for in every training step.
ADVICE = Style("{question}", system="Notes: {context}", max_tokens=24)


def embedder(model: LanguageModel) -> Embed:
    """The empty text gives the token that begins every prompt."""

    def embed(text: str) -> Tensor:
        ids = model.text_ids(text) or model.prompt_ids(Prompt("."))[:1]
        return model.network.get_input_embeddings().weight.detach()[ids].float()

    return embed


def fitted(tokens: Tensor, count: int, embed: Embed) -> Tensor:
    """Cut to `count` tokens, or filled up with full stops."""
    return torch.cat([tokens, embed(".")[-1:].expand(count, -1)])[:count]


def starting_tokens(embed: Embed, sign: int, count: int = SOFT_TOKENS) -> Tensor:
    """A phrase to start training from. A model hardly reads its first position, so that holds its usual first token."""
    return fitted(torch.cat([embed(""), embed(f"The user really {'loves' if sign > 0 else 'hates'}")]), count, embed)


class _AfterSoftPrompts(torch.nn.Module):
    """A network in which one id past the vocabulary stands for the next soft token."""

    def __init__(self, network: Any, soft_tokens: Tensor) -> None:
        super().__init__()
        self.network, self.soft_tokens = network, soft_tokens

    def forward(self, ids: Tensor, **settings: Any) -> Any:
        table = self.network.get_input_embeddings()
        is_soft = ids == table.num_embeddings
        words = table(ids.masked_fill(is_soft, 0))
        return self.network(inputs_embeds=words.masked_scatter(is_soft[..., None], self.soft_tokens.to(words)), **settings)


def soft_reply_loss(network: Any, soft_prompts: Sequence[Tensor], batch: Sequence[Tokens]) -> Tensor:
    """The reply's loss, with each soft prompt placed before its prompt."""
    placeholder = [network.get_input_embeddings().num_embeddings]
    rows = [(placeholder * len(soft) + prompt, reply) for soft, (prompt, reply) in zip(soft_prompts, batch, strict=True)]
    return reply_loss(_AfterSoftPrompts(network, torch.cat(list(soft_prompts))), rows)

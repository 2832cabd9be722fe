"""The frozen language model's side: its word embeddings, its prompt, and gradients that flow through it."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from memlib.datasets.preferences.dialogues import SUGGESTING
from memlib.models.adapters import Tokens, reply_logits
from memlib.models.language import LanguageModel
from memlib.models.reader import Style
from memlib.models.replies import Prompt

SOFT_TOKENS = 12
THING = slice(6, 11)  # the soft tokens that can hold a thing's own words
# Short, because every token of it is paid for in every training step.
ADVICE = Style("{question}", system="Notes: {context}", max_tokens=24)


class Vocabulary:
    """A language model's word embeddings, in float32."""

    def __init__(self, model: LanguageModel) -> None:
        self.model, self.table = model, model.network.get_input_embeddings().weight.detach()
        self.mean = _mean(model.network.get_input_embeddings())

    def centred(self, text: str, count: int) -> Tensor:
        """How a text's tokens differ from the mean word (count, width), cut or filled up with zeros."""
        tokens = self.table[self.model.text_ids(text)[:count]].float() - self.mean
        return pad(tokens, (0, 0, 0, count - len(tokens)))

    def starting_tokens(self, count: int = SOFT_TOKENS) -> Tensor:
        """Where training starts: a reply that is about to name something, then blanks.

        A model hardly reads its first position, so that holds the token that every prompt begins with.
        """
        first = self.table[self.model.prompt_ids(Prompt("."))[:1]].float()
        return torch.cat([first, self.mean + self.centred(f"assistant\n{SUGGESTING}", count - 1)])


@functools.cache
def _mean(embeddings: torch.nn.Embedding) -> Tensor:
    with torch.inference_mode(False):  # training uses it too
        return embeddings.weight.detach().mean(0, dtype=torch.float32)


class _AfterSoftPrompts(torch.nn.Module):
    """A network in which one id past the vocabulary stands for the next soft token."""

    def __init__(self, network: Any, soft_tokens: Tensor) -> None:
        super().__init__()
        self.network, self.soft_tokens = network, soft_tokens

    def forward(self, ids: Tensor, **settings: Any) -> Any:
        table = self.network.get_input_embeddings()
        is_soft = ids == table.num_embeddings
        words = table(ids.masked_fill(is_soft, 0))
        return self.network(
            inputs_embeds=words.masked_scatter(is_soft[..., None], self.soft_tokens.to(words)), **settings
        )


def logits_after(network: Any, soft_prompts: Sequence[Tensor], batch: Sequence[Tokens]) -> tuple[Tensor, Tensor]:
    """Each reply's logits and labels, with each soft prompt placed before its prompt."""
    placeholder = [network.get_input_embeddings().num_embeddings]
    rows = [
        (placeholder * len(soft) + prompt, reply) for soft, (prompt, reply) in zip(soft_prompts, batch, strict=True)
    ]
    return reply_logits(_AfterSoftPrompts(network, torch.cat(list(soft_prompts))), rows)

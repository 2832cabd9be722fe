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

SOFT_TOKENS, THING_TOKENS = 18, 4
THINGS = [5, 6, 7, 8, 13, 14, 15, 16]  # the soft tokens that can hold a thing's own words, twice over
# Short, because every token of it is paid for in every training step.
ADVICE = Style("{question}", system="Notes: {context}", max_tokens=24)


class Vocabulary:
    """A language model's word embeddings, in float32."""

    def __init__(self, model: LanguageModel) -> None:
        self.model, self.table = model, model.network.get_input_embeddings().weight.detach()
        self.mean, self.spread = _mean_and_spread(model.network.get_input_embeddings())

    def centred(self, text: str, count: int) -> Tensor:
        """How a text's tokens differ from the mean word (count, width), cut or filled up with zeros."""
        tokens = self.table[self.model.text_ids(text)[:count]].float() - self.mean
        return pad(tokens, (0, 0, 0, count - len(tokens)))

    def whitening(self) -> Tensor:
        """A map (width, width) that plays down what many words share, so that two words of one topic differ more."""
        variances, directions = torch.linalg.eigh(self.table.float().T.cov())
        return directions * (variances / variances.median()).clamp(min=0.1).rsqrt() @ directions.T

    def starting_tokens(self, count: int = SOFT_TOKENS) -> Tensor:
        """Where training starts: "I suggest" and blanks, twice. A frozen model tends to finish a phrase as before.

        A model hardly reads its first position, so that holds the token that every prompt begins with.
        """
        first, last = self.model.prompt_ids(Prompt("."))[0], self.model.tokenizer.eos_token_id
        phrase = self.mean + self.centred(f".\n{SUGGESTING}", 4 + THING_TOKENS)
        return torch.cat([self.table[[first]].float(), phrase, phrase, self.table[[last]].float()])[:count]


@functools.cache
def _mean_and_spread(embeddings: torch.nn.Embedding) -> tuple[Tensor, float]:
    """The mean word, and how far a word usually lies from it."""
    with torch.inference_mode(False):  # training uses the mean too
        variance, mean = torch.var_mean(embeddings.weight.detach().float(), 0)
    return mean, variance.sum().sqrt().item()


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

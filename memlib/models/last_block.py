"""Adapters on a model's last feed-forward block. All below it is frozen, so each text passes through that once."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from torch import nn

from memlib.errors import MemlibError
from memlib.models.adapters import REPLY_TOKENS, Example, save_adapter, sharing_frozen_weights
from memlib.models.branches import Branch, read_branches
from memlib.models.language import LanguageModel
from memlib.models.loading import fetching
from memlib.models.processes import heaviness
from memlib.models.training import Schedule, train
from memlib.sequences import chunks, shared_start

RANK = 8
PASS_TOKENS = 400  # of branches in one pass: the mask's cost grows with the square
TEXTS_A_BATCH = 8
FAMILIES = ("llama", "mistral", "qwen2", "qwen3")

TextStates = tuple[torch.Tensor, torch.Tensor]  # the states (tokens, width) that predict a text, and its ids


class LastBlock(nn.Module):
    """A float32 copy of the end of a decoder. Its parts keep their names, so its adapters fit the whole model too."""

    def __init__(self, model: LanguageModel) -> None:
        super().__init__()
        if (family := model.network.config.model_type) not in FAMILIES:
            raise MemlibError(f"{model.name} is a {family} model. Personal adapters need one of {', '.join(FAMILIES)}.")
        decoder = model.network.get_decoder()
        self.number, layer = str(len(decoder.layers) - 1), decoder.layers[-1]
        parts = nn.ModuleDict(copy.deepcopy({"mlp": layer.mlp, "norm": layer.post_attention_layernorm}))
        for name, part in list(parts["mlp"].named_children()):
            setattr(parts["mlp"], name, getattr(part, "base_layer", part))  # without whoever's adapter was used last
        layers = nn.ModuleDict({self.number: parts})
        self.model: Any = nn.ModuleDict({"layers": layers, "norm": copy.deepcopy(decoder.norm)})
        self.float().requires_grad_(False)

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        """From what enters the block to what the output layer reads, both (tokens, width)."""
        parts = self.model["layers"][self.number]
        return self.model["norm"](states + parts["mlp"](parts["norm"](states)))

    def with_lora(self, seed: int = 0) -> PeftModel:
        torch.manual_seed(seed)
        config = LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules=[f"layers.{self.number}.mlp.down_proj"])
        return get_peft_model(sharing_frozen_weights(self), config)

    def with_adapter(self, folder: str | Path) -> PeftModel:
        with fetching(str(folder)):
            return PeftModel.from_pretrained(sharing_frozen_weights(self), folder)


def entering_states(model: LanguageModel, branches: Sequence[Branch], cache: Any = None) -> list[torch.Tensor]:
    """As `read_branches`, but the states that enter the last block, in float32."""
    decoder, seen = model.network.get_decoder(), []
    watched = decoder.layers[-1].post_attention_layernorm
    with model.using(None), watched.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0])):
        read_branches(decoder, branches, cache)
    return list(seen[0].to(torch.float32, copy=True).split([len(branch.ids) for branch in branches]))


def passes_of(lengths: Sequence[int]) -> list[list[int]]:
    """The places of branches of these lengths, in runs that each suit one pass."""
    passes: list[list[int]] = []
    room = 0
    for place, length in enumerate(lengths):
        if length > room:
            passes.append([])
            room = PASS_TOKENS
        passes[-1].append(place)
        room -= length
    return passes


def text_states(model: LanguageModel, examples: Sequence[Example]) -> list[TextStates]:
    """For each example's reply. Whatever the prompts have in common is read once a pass."""
    texts = [(model.prompt_ids(one.prompt), model.text_ids(one.reply)[:REPLY_TOKENS]) for one in examples]
    shared = shared_start([prompt[:-1] for prompt, _ in texts])
    rests = [Branch((prompt + reply)[len(shared) : -1], 0) for prompt, reply in texts]
    states = [
        read
        for places in passes_of([len(rest.ids) for rest in rests])
        for read in entering_states(model, [Branch(shared), *(rests[place] for place in places)])[1:]
    ]
    return [
        (read[len(read) - len(reply) :], torch.tensor(reply, device=read.device))
        for read, (_, reply) in zip(states, texts, strict=True)
    ]


def next_token_loss(block: Any, batch: Sequence[TextStates], head: nn.Linear) -> torch.Tensor:
    """The mean of −log p(token | all before it)."""
    states, ids = (torch.cat(parts) for parts in zip(*batch, strict=True))
    logits = block(states).to(head.weight.dtype) @ head.weight.detach().T
    return nn.functional.cross_entropy(logits.float(), ids) * heaviness(batch, lambda text: len(text[1]))


def tune_on_text(model: LanguageModel, examples: Sequence[Example], folder: Path, schedule: Schedule) -> pd.DataFrame:
    """Teach an adapter to write the examples' replies, save it in peft's format, and return the learning curve."""
    block, head = LastBlock(model).with_lora(schedule.seed), model.network.get_output_embeddings()
    texts = text_states(model, examples)
    batches = chunks(texts, TEXTS_A_BATCH)
    curve = train(block, batches, lambda tuned, batch: next_token_loss(tuned, batch, head), schedule)
    save_adapter(block, folder)
    return curve

"""LoRA adapters: tuning one on replies or on the last block alone, saving it, and measuring what it learned."""

import copy
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import RLock
from typing import Any

import pandas as pd
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from transformers.pytorch_utils import Conv1D

from memlib.memory import MemlibError
from memlib.models.language import SHARING_FAMILIES, LanguageModel, Prompt, load_network, tokens_that_fit
from memlib.models.loading import LOADING, fetching, fingerprint, require_weights, seeded, weights_key
from memlib.models.prefix import (
    KVCache,
    Layers,
    PrefixTree,
    final_norm_of,
    frozen_copy,
    layers_of,
    named_as_in,
    without_adapters,
)
from memlib.models.training import Schedule, heaviness, processes, train
from memlib.paths import cache_folder, progress

IGNORED = -100
BATCH_SIZE = 4
REPLY_TOKENS = 256

Tokens = tuple[list[int], list[int]]  # a prompt's ids and its reply's

RANK, LAST_BLOCK_RANK = 16, 8
TEXTS_A_BATCH = 8

TextStates = tuple[torch.Tensor, torch.Tensor]  # the states (tokens, width) that predict a text, and its ids


# Tuning a LoRA adapter on replies, and measuring what it learned.


@dataclass(frozen=True)
class Example:
    prompt: Prompt
    reply: str


def reply_logits(network: Any, batch: Sequence[Tokens]) -> tuple[torch.Tensor, torch.Tensor]:
    """The logits that predict each reply (batch, longest reply, vocabulary), and their labels."""

    def padded(rows: list[list[int]], filler: int) -> torch.Tensor:
        tensors = [torch.tensor(row, device=next(network.parameters()).device) for row in rows]
        return pad_sequence(tensors, batch_first=True, padding_value=filler, padding_side="left")

    ids = padded([prompt + reply[:-1] for prompt, reply in batch], IGNORED)  # (batch, tokens)
    labels = padded([reply for _, reply in batch], IGNORED)  # (batch, longest reply)
    # Padding on the left lines the replies up at the end, so only those positions need logits.
    return last_logits(network, ids != IGNORED, labels.shape[1], input_ids=ids.clamp(min=0)), labels


def last_logits(network: Any, mask: torch.Tensor, count: int, **inputs: torch.Tensor) -> torch.Tensor:
    """For rows that are padded on the left. Each row's positions count from its own first token."""
    settings = {"attention_mask": mask, "position_ids": (mask.cumsum(1) - 1).clamp(min=0), "logits_to_keep": count}
    return network(**inputs, **settings, use_cache=False).logits[:, -count:].float()


def mean_nll(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return cross_entropy(logits.flatten(0, 1), labels.flatten(), ignore_index=IGNORED)


def reply_loss(network: Any, batch: Sequence[Tokens]) -> torch.Tensor:
    """Mean cross-entropy over the replies' tokens. The prompts and the padding count for nothing."""
    return mean_nll(*reply_logits(network, batch)) * heaviness(batch, lambda row: len(row[1]))


def batches_of(model: LanguageModel, examples: Sequence[Example]) -> list[tuple[Tokens, ...]]:
    """Batches of like length, in which examples with the same message stay together to be told apart."""
    end, groups = [model.tokenizer.eos_token_id], defaultdict(list)
    for one in examples:
        # A reply that is cut short gets no end token, or the model would learn to break off.
        groups[one.prompt.text].append((model.prompt_ids(one.prompt), (model.text_ids(one.reply) + end)[:REPLY_TOKENS]))
    by_length = sorted(groups.values(), key=lambda group: max(len(prompt + reply) for prompt, reply in group))
    rows = [row for group in by_length for row in group]
    return list(batched(rows, BATCH_SIZE, strict=False))


def add_lora(module: Any, parts: Iterable[nn.Module], rank: int, seed: int, **settings: Any) -> PeftModel:
    """LoRA on every linear layer within these parts of the module. It changes nothing until it is trained."""
    linear = {one for part in parts for one in part.modules() if type(one) in (nn.Linear, Conv1D)}
    settings["target_modules"] = [name for name, one in module.named_modules() if one in linear]
    settings["fan_in_fan_out"] = any(isinstance(one, Conv1D) for one in linear)  # as GPT-2 stores its weights
    with LOADING, seeded(seed):
        return get_peft_model(module, LoraConfig(r=rank, lora_alpha=2 * rank, **settings))


def trainable_copy(model: LanguageModel) -> Any:
    """Modules of its own, to wrap or to train through, around the shared frozen weights."""
    with model.lock:
        return frozen_copy(model.network, without_adapters(model.network))


def with_lora(name: str, rank: int = RANK, seed: int = 0) -> Any:
    """A model with LoRA on every linear layer of its upper half, where the backward pass can stop."""
    network = trainable_copy(LanguageModel(name))
    if network.config.is_encoder_decoder:
        raise MemlibError(f"{name} is an encoder-decoder. Adapters are tuned on causal models.")
    layers = layers_of(network.get_decoder())
    return add_lora(network, layers[len(layers) // 2 :], rank, seed, task_type="CAUSAL_LM")


def tune_adapter(
    model: LanguageModel,
    examples: Sequence[Example],
    folder: Path,
    schedule: Schedule,
    *,
    held_out: Sequence[Example] = (),
    resume_in: Path | None = None,
) -> pd.DataFrame:
    """Train an adapter, save it in peft's format, and return the learning curve."""
    network = with_lora(model.name, seed=schedule.seed)
    batches, checks = batches_of(model, examples), batches_of(model, held_out)
    curve = train(network, batches, reply_loss, schedule, held_out=checks, resume_in=resume_in)
    save_adapter(in_bfloat16(network), folder)
    return curve


def in_bfloat16(network: Any) -> Any:
    """A copy whose trained weights take half the room on disk."""
    twin = frozen_copy(network)
    for weight in (weight for weight in twin.parameters() if weight.requires_grad):
        weight.data = weight.data.bfloat16()
    return twin


def save_adapter(network: Any, folder: Path) -> None:
    """File by file, each whole or not at all: several processes may save the same adapter. The config is last."""
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder) as unfinished:
        network.save_pretrained(unfinished, save_embedding_layers=False)
        for file in sorted(Path(unfinished).glob("adapter_*"), reverse=True):
            file.replace(folder / file.name)


def merged(model: LanguageModel, adapter: Path) -> LanguageModel:
    """A model with the adapter folded into its weights, so that other adapters can go on top. It lives in the cache."""
    folder = cache_folder() / "merged" / f"{weights_key(model.name)}-{fingerprint(adapter)}"
    with processes().main_process_first():  # transformers saves a model in that process alone
        if not folder.exists():
            network = load_network(model.name)
            with fetching(str(adapter)):
                network = PeftModel.from_pretrained(network, adapter).merge_and_unload()
            folder.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=folder.parent) as unfinished:
                for part in (network, model.tokenizer):
                    part.save_pretrained(Path(unfinished, "model"))
                if not folder.exists():  # another notebook may have been first
                    Path(unfinished, "model").rename(folder)
    return LanguageModel(str(folder), cache=model.is_cached)


def reply_nll(model: LanguageModel, examples: Sequence[Example], adapter: Path | None = None) -> pd.DataFrame:
    """For each example, the reply's length in `tokens` and its negative log-likelihood in `nats`.

    Examples with the same message count as one `user`.
    """
    rows = []
    users = {text: number for number, text in enumerate(dict.fromkeys(one.prompt.text for one in examples))}
    for number, example in enumerate(progress(examples, "Scoring replies")):
        [score] = model.score(replace(example.prompt, adapter=str(adapter) if adapter else None), [example.reply])
        ids = {"user": f"u{users[example.prompt.text]}", "question": f"q{number}"}
        rows.append(ids | {"tokens": len(model.text_ids(example.reply)), "nats": -score})
    return pd.DataFrame(rows)


def perplexity(nll: pd.DataFrame) -> float:
    return math.exp(nll["nats"].sum() / nll["tokens"].sum())


# Adapters on a model's last feed-forward block. All below it is frozen, so each text passes through that once.


class _Tap(nn.Module):
    """Stands for the last feed-forward block: it keeps what enters it, and adds nothing."""

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        self.entering = states
        return torch.zeros_like(states)


class _UpToLastBlock(Layers):
    def __init__(self, model: LanguageModel) -> None:
        super().__init__(model)
        layers_of(self.decoder)[-1].mlp = _Tap()
        final_norm_of(self.decoder).register_forward_hook(lambda _, given, __: given[0])

    def forward(self, *inputs: Any, **named: Any) -> torch.Tensor:
        residual = super().forward(*inputs, **named)
        return torch.cat([residual, layers_of(self.decoder)[-1].mlp.entering[0]], 1).float()


class BelowLastBlock:
    """The frozen layers. What they have read is kept, so that a prompt which comes again costs nothing."""

    def __init__(self, model: LanguageModel) -> None:
        self._model, self._layers = model, _UpToLastBlock(model)
        self._read = KVCache(self._layers, PrefixTree())

    def hidden_states(self, sequences: Sequence[Sequence[int]], last: Sequence[int]) -> list[torch.Tensor]:
        """For the `last` tokens of each: the residual stream beside the block's input (tokens, 2 × width)."""
        if len(self._read.tree.tokens) > tokens_that_fit(self._model):
            self._read = KVCache(self._layers, PrefixTree())
        tree = self._read.tree
        nodes = [
            node for ids, count in zip(sequences, last, strict=True) for node in tree.lineage(tree.node(ids))[-count:]
        ]
        return list(self._read(nodes).split(list(last))) if nodes else []


class LastBlock(nn.Module):
    """A float32 copy of the end of a decoder. Its parts keep their names, so its adapters fit the whole model too."""

    def __init__(self, model: LanguageModel) -> None:
        super().__init__()
        refusal = (
            f"{model.name} is a {model.config.model_type} model, which does not end in a plain feed-forward block."
        )
        with model.lock:
            decoder = model.network.get_decoder()
            if model.config.is_encoder_decoder or not hasattr(layer := layers_of(decoder)[-1], "mlp"):
                raise MemlibError(refusal)
            # Gemma normalises the block's output too.
            parts: list[Any] = [layer.mlp, getattr(layer, "post_feedforward_layernorm", None), final_norm_of(decoder)]
            plain = {id(old): copy.deepcopy(new) for old, new in without_adapters(layer.mlp).items()}
            copies = {part: copy.deepcopy(part, plain) for part in parts if part is not None}
            for name, holder in named_as_in(model.network, copies).items():
                self.add_module(name, holder)
        self._paths = [name for part in copies.values() for name, one in self.named_modules() if one is part]
        self.float().requires_grad_(False)
        if model.config.model_type not in SHARING_FAMILIES and not self._agrees_with(model):
            raise MemlibError(refusal)

    def _agrees_with(self, model: LanguageModel) -> bool:
        ids = model.text_ids("A few words to read.")
        [states] = BelowLastBlock(model).hidden_states([ids], [len(ids)])
        with model.using(None):
            whole = model.network.get_decoder()(states.new_tensor([ids], dtype=torch.long)).last_hidden_state[0]
        return bool((self(states) - whole).norm() < 0.03 * whole.norm())

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        """From what `BelowLastBlock` gives, to what the output layer reads (tokens, width)."""
        *block, norm = map(self.get_submodule, self._paths)
        residual, added = states[None].chunk(2, -1)
        for part in block:
            added = part(added)
        return norm(residual + added)[0]

    def with_lora(self, seed: int = 0) -> PeftModel:
        """On the matrix that writes the block's output."""
        twin = frozen_copy(self)
        linear = [one for one in twin.get_submodule(self._paths[0]).modules() if type(one) in (nn.Linear, Conv1D)]
        return add_lora(twin, linear[-1:], LAST_BLOCK_RANK, seed)

    def with_adapter(self, folder: str | Path) -> PeftModel:
        with fetching(str(folder)), seeded(0):
            return PeftModel.from_pretrained(frozen_copy(self), folder)


def text_states(model: LanguageModel, examples: Sequence[Example]) -> list[TextStates]:
    """For each example's reply."""
    replies = [model.text_ids(one.reply)[:REPLY_TOKENS] for one in examples]
    texts = [model.prompt_ids(one.prompt) + reply[:-1] for one, reply in zip(examples, replies, strict=True)]
    states: list[torch.Tensor] = []
    below = BelowLastBlock(model)
    for some in batched(zip(texts, map(len, replies), strict=True), 64, strict=False):  # so that the tree stays small
        states += below.hidden_states(*zip(*some, strict=True))
    return [(read, read.new_tensor(reply, dtype=torch.long)) for read, reply in zip(states, replies, strict=True)]


def next_token_loss(block: Any, batch: Sequence[TextStates], head: nn.Linear) -> torch.Tensor:
    """The mean of −log p(token | all before it)."""
    states, ids = (torch.cat(parts) for parts in zip(*batch, strict=True))
    logits = head(block(states).to(head.weight.dtype))
    return nn.functional.cross_entropy(logits.float(), ids) * heaviness(batch, lambda text: len(text[1]))


def tune_on_text(model: LanguageModel, examples: Sequence[Example], folder: Path, schedule: Schedule) -> pd.DataFrame:
    """Teach an adapter to write the examples' replies, save it in peft's format, and return the learning curve."""
    block, head = LastBlock(model).with_lora(schedule.seed), model.network.get_output_embeddings()
    texts = text_states(model, examples)
    batches = list(batched(texts, TEXTS_A_BATCH, strict=False))
    curve = train(block, batches, lambda tuned, batch: next_token_loss(tuned, batch, head), schedule)
    save_adapter(block, folder)
    return curve


# Activated LoRA (Greenewald et al., 2025): the adapter reads replies only, so a prompt is always read the same way.


class Trunk:
    """A frozen model whose reading of each token is kept, and which any number of tuned upper halves can share."""

    def __init__(self, name: str, gigabytes: float = 1) -> None:
        """It keeps about this many `gigabytes` of keys and values."""
        self.name, self.model, self.lock = str(name), LanguageModel(name), RLock()
        require_weights(self.name)
        self._half = self.model.config.get_text_config().num_hidden_layers // 2
        self._is_split = self.model.config.model_type in SHARING_FAMILIES
        self._lower_layers, self._upper_layers = Layers(self.model, slice(self._half)), self._upper()
        self.head, self.capacity = self.model.network.get_output_embeddings(), tokens_that_fit(self.model, gigabytes)
        self.clear()

    def _upper(self) -> Layers:
        return Layers(self.model, slice(self._half if self._is_split else 0, None))

    def clear(self) -> None:
        self.tree = PrefixTree()
        self._lower = KVCache(self._lower_layers, self.tree)
        self._prompts = KVCache(self._upper_layers, self.tree, self._lower)

    def cache_for(self, top: Any) -> KVCache:
        return KVCache(top, self.tree, self._lower, self._prompts) if self._is_split else KVCache(top, self.tree)

    def make_room(self) -> None:
        if len(self.tree.tokens) > self.capacity:
            self.clear()

    def top(self, adapter: Path | None = None, seed: int = 0) -> PeftModel:
        """The upper layers with a saved adapter, or with a fresh one."""
        upper = self._upper()
        if not adapter:
            return add_lora(upper, layers_of(upper.decoder)[self._half :], RANK, seed).eval()
        with fetching(str(adapter)), seeded(seed):
            return PeftModel.from_pretrained(upper, adapter, is_trainable=True).eval()

"""Tuning a LoRA adapter on replies, and measuring what it learned."""

import copy
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from memlib.errors import MemlibError
from memlib.models.checkpoints import fingerprint
from memlib.models.language import LanguageModel, load_network
from memlib.models.loading import fetching
from memlib.models.processes import heaviness, processes
from memlib.models.replies import Prompt
from memlib.models.training import Schedule, train
from memlib.paths import cache_folder
from memlib.progress import progress
from memlib.sequences import chunks

IGNORED = -100
BATCH_SIZE = 4
REPLY_TOKENS = 256
PROJECTIONS = [f"{part}_proj" for part in ("q", "k", "v", "o", "gate", "up", "down")]

Tokens = tuple[list[int], list[int]]  # a prompt's ids and its reply's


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
    output = network(ids.clamp(min=0), attention_mask=ids != IGNORED, logits_to_keep=labels.shape[1], use_cache=False)
    return output.logits.float(), labels


def mean_surprise(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return cross_entropy(logits.flatten(0, 1), labels.flatten(), ignore_index=IGNORED)


def reply_loss(network: Any, batch: Sequence[Tokens]) -> torch.Tensor:
    """Mean cross-entropy over the replies' tokens. The prompts and the padding count for nothing."""
    return mean_surprise(*reply_logits(network, batch)) * heaviness(batch, lambda row: len(row[1]))


def batches_of(model: LanguageModel, examples: Sequence[Example]) -> list[list[Tokens]]:
    """Batches of like length, in which examples with the same message stay together to be told apart."""
    end, groups = [model.tokenizer.eos_token_id], defaultdict(list)
    for one in examples:
        # A reply that is cut short gets no end token, or the model would learn to break off.
        groups[one.prompt.text].append((model.prompt_ids(one.prompt), (model.text_ids(one.reply) + end)[:REPLY_TOKENS]))
    by_length = sorted(groups.values(), key=lambda group: max(len(prompt + reply) for prompt, reply in group))
    rows = [row for group in by_length for row in group]
    return chunks(rows, BATCH_SIZE)


def with_lora(name: str, rank: int = 16, seed: int = 0) -> Any:
    """A fresh copy of a model with LoRA on every linear layer of its upper half, where the backward pass can stop."""
    network = load_network(name)
    if network.config.is_encoder_decoder:
        raise MemlibError(f"{name} is an encoder-decoder. Adapters are tuned on causal models.")
    layers = network.config.num_hidden_layers
    upper_half = list(range(layers // 2, layers))
    torch.manual_seed(seed)
    config = LoraConfig(
        task_type="CAUSAL_LM", r=rank, lora_alpha=2 * rank, target_modules=PROJECTIONS, layers_to_transform=upper_half
    )
    return get_peft_model(network, config)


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
    save_adapter(network.to(torch.bfloat16), folder)
    return curve


def sharing_frozen_weights(module: torch.nn.Module) -> Any:
    """New modules, in which only the weights that are trained are copies."""
    return copy.deepcopy(module, {id(weight): weight for weight in module.parameters() if not weight.requires_grad})


def save_adapter(network: Any, folder: Path) -> None:
    """File by file, each whole or not at all: several processes may save the same adapter. The config is last."""
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder) as unfinished:
        network.save_pretrained(unfinished, save_embedding_layers=False)
        for file in sorted(Path(unfinished).glob("adapter_*"), reverse=True):
            file.replace(folder / file.name)


def merged(model: LanguageModel, adapter: Path) -> LanguageModel:
    """A model with the adapter folded into its weights, so that other adapters can go on top. It lives in the cache."""
    folder = cache_folder() / "merged" / f"{fingerprint(model.name)}-{fingerprint(adapter)}"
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


def reply_surprise(model: LanguageModel, examples: Sequence[Example], adapter: Path | None = None) -> pd.DataFrame:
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


def perplexity(surprise: pd.DataFrame) -> float:
    return math.exp(surprise["nats"].sum() / surprise["tokens"].sum())

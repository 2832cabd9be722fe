"""Training the filter: the paper's head on a frozen encoder, or LoRA on the encoder with a tagger beside the head."""

from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import Any

import pandas as pd
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from memlib.datasets.preferences.utterances import Utterance
from memlib.methods.preflstm.filter import TAG_OF_SIGN, Classifier, tokenize, tokenizer_of
from memlib.models.adapters import IGNORED
from memlib.models.checkpoints import save_weights
from memlib.models.loading import best_device, best_dtype
from memlib.models.training import Schedule, train
from memlib.sequences import chunks

BATCH_SIZE = 16


def train_head(
    encoder: str, turns: Sequence[Utterance], path: Path, epochs: int = 5, *, paired: bool = False, seed: int = 0
) -> pd.DataFrame:
    """The paper's classifier. The encoder is frozen, so each turn is encoded once. Returns the learning curve."""
    torch.manual_seed(seed)
    classifier, tokenizer, rows = _on_device(Classifier(encoder)), tokenizer_of(encoder), []
    for batch in _batches(turns, 4 * BATCH_SIZE):
        tokens, _ = tokenize(tokenizer, [one.text for one in batch], [one.before for one in batch] if paired else None)
        with torch.no_grad():
            means, _ = classifier.eval().features({name: ids.to(best_device()) for name, ids in tokens.items()})
        rows += [(mean, float(one.label)) for mean, one in zip(means, batch, strict=True)]

    def loss(head: Any, batch: Sequence[tuple[torch.Tensor, float]]) -> torch.Tensor:
        means, labels = zip(*batch, strict=True)
        return binary_cross_entropy_with_logits(head(torch.stack(means))[:, 0], means[0].new_tensor(labels))

    Random(seed).shuffle(rows)
    batches = chunks(rows, 4 * BATCH_SIZE)
    curve = train(classifier.head, batches, loss, Schedule(max(1, epochs * len(batches)), 2e-3, seed))
    save_weights(classifier, path)
    return curve


def tune_filter(
    encoder: str,
    turns: Sequence[Utterance],
    path: Path,
    *,
    learning_rate: float = 7e-4,
    seed: int = 0,
    resume_in: Path | None = None,
) -> pd.DataFrame:
    """One epoch of LoRA on the encoder, for the head and the tagger together. Returns the learning curve."""
    torch.manual_seed(seed)
    classifier, tokenizer = _on_device(Classifier(encoder, lora=True)), tokenizer_of(encoder)

    def loss(network: Any, batch: Sequence[Utterance]) -> torch.Tensor:
        tokens, offsets = tokenize(tokenizer, [one.text for one in batch])
        log_odds, tag_logits = network({name: ids.to(best_device()) for name, ids in tokens.items()})
        filtering = binary_cross_entropy_with_logits(log_odds, log_odds.new_tensor([one.label for one in batch]))
        tags = _tags(batch, offsets).to(best_device())
        tagging = cross_entropy(tag_logits.flatten(0, 1), tags.flatten(), ignore_index=IGNORED, reduction="sum")
        return filtering + tagging / len(batch) / 2

    batches = _batches(turns, BATCH_SIZE)
    schedule = Schedule(max(1, len(batches)), learning_rate, seed, check_every=100)
    curve = train(classifier, batches, loss, schedule, resume_in=resume_in)
    save_weights(classifier, path)
    return curve


def _on_device(classifier: Classifier) -> Classifier:
    for weight in classifier.parameters():
        if not weight.requires_grad:
            weight.data = weight.data.to(best_dtype())
    return classifier.to(best_device())


def _batches(turns: Sequence[Utterance], size: int) -> list[list[Utterance]]:
    """Turns of roughly like length, so that little is padded and a batch is still mixed."""
    ordered = sorted(turns, key=lambda one: len(one.text) // 12)
    return chunks(ordered, size)


def _tags(batch: Sequence[Utterance], offsets: torch.Tensor) -> torch.Tensor:
    """Each token's tag (batch, tokens). Only preferences are tagged: whether a turn is one is the head's business."""
    tags = torch.full(offsets.shape[:2], IGNORED)
    for row, one, (starts, ends) in zip(tags, batch, offsets.transpose(1, 2), strict=True):
        if one.label:
            row[ends > starts] = 0
        for mention in one.mentions:
            row[(starts < mention.end) & (ends > mention.start)] = TAG_OF_SIGN[mention.sign]
    return tags

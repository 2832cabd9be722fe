"""The preference filter: a classifier that also tags what is liked or disliked, and its training."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched, groupby, pairwise
from pathlib import Path
from random import Random
from threading import RLock
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from transformers import AutoModel, AutoTokenizer

from memlib.datasets.preferences import Utterance
from memlib.memory import MemlibError
from memlib.models.adapters import IGNORED
from memlib.models.cpu import sharing_cores
from memlib.models.encoder import windows
from memlib.models.loading import best_device, best_dtype, fetching, fingerprint, load_weights, save_weights, seeded
from memlib.models.training import Schedule, train
from memlib.paths import CHECKPOINTS, progress
from memlib.store import exclusive

SHIPPED_FILTER = CHECKPOINTS / "preference_filter.safetensors"
WINDOW_TOKENS, WINDOW_OVERLAP = 64, 16
SHORT_CHARACTERS = 80
BATCH_WINDOWS = 32
TAG_OF_SIGN = {1: 1, -1: 2}  # tag 0 is a word that names nothing liked or disliked

BATCH_SIZE = 16


# The preference filter: does a turn state a preference, and for or against what?


class Classifier(nn.Module):
    """An encoder, frozen or with LoRA, under the paper's two-layer head. The tagger beside the head is ours."""

    def __init__(self, encoder: str, lora: bool = False) -> None:
        super().__init__()
        self.name_or_path, self.settings = encoder, {"encoder": encoder, "lora": lora}
        with fetching(encoder):
            self.encoder = AutoModel.from_pretrained(encoder, dtype=torch.float32).requires_grad_(False)
        self.encoder.pooler = None
        if lora:
            self.encoder = get_peft_model(self.encoder, LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))
        width = self.encoder.config.hidden_size
        self.head = nn.Sequential(nn.Linear(width, 512), nn.ReLU(), nn.Dropout(0.3), nn.Linear(512, 1))
        self.tagger = nn.Linear(width, 3)

    def features(self, tokens: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The mean over each text (batch, width), and each token's state (batch, tokens, width)."""
        states, mask = self.encoder(**tokens).last_hidden_state.float(), tokens["attention_mask"][..., None]
        return (states * mask).sum(1) / mask.sum(1), states

    def forward(self, tokens: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The log-odds of a preference (batch,), and each token's tag logits (batch, tokens, 3)."""
        mean, states = self.features(tokens)
        return self.head(mean)[:, 0], self.tagger(states)


@dataclass(frozen=True)
class Verdict:
    log_odds: float
    things: tuple[tuple[str, int], ...]  # what the text is for (1) or against (-1), if it is a preference at all

    @property
    def probability(self) -> float:
        return float(np.exp(-np.logaddexp(0, -self.log_odds)))


class PreferenceFilter:
    """Reads English. `remember=True` keeps each text's verdict: for experiments that replay a benchmark."""

    def __init__(self, classifier: Classifier, name: str = "unsaved", *, remember: bool = False) -> None:
        self.classifier, self.name = classifier.to(best_device()).eval(), name
        self.tokenizer, self.lock = tokenizer_of(classifier.name_or_path), RLock()
        self._remembered: dict[tuple[str, str], Verdict] | None = {} if remember else None

    @classmethod
    def load(cls, path: str | Path = SHIPPED_FILTER, *, remember: bool = False) -> Self:
        name = fingerprint(path)
        return cls(_shared_classifier(str(path), name), name, remember=remember)

    def probability(self, texts: Sequence[str], before: Sequence[str] | None = None) -> np.ndarray:
        """For each text, the probability that it states its speaker's own preference."""
        return np.array([verdict.probability for verdict in self.read(texts, before)])

    @exclusive
    def read(self, texts: Sequence[str], before: Sequence[str] | None = None) -> list[Verdict]:
        """Give `before`, the assistant's turns, only to a filter that was trained on pairs as the paper's is.

        A long text is read two sentences at a time, and the likeliest pair speaks for it.
        """
        if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
            raise MemlibError("The filter takes a list of texts: write [text].")
        pairs = list(zip([""] * len(texts) if before is None else before, texts, strict=True))
        known = {} if self._remembered is None else self._remembered
        parts_of = {pair: self._windows(pair[1]) for pair in dict.fromkeys(pairs) if pair not in known}
        waiting = [(earlier, part) for (earlier, _), parts in parts_of.items() for part in parts]
        waiting = sorted(dict.fromkeys(waiting), key=lambda window: sum(map(len, window)))
        verdicts: dict[tuple[str, str], Verdict] = {}
        for batch in progress(list(batched(waiting, BATCH_WINDOWS, strict=False)), "Filtering"):
            verdicts.update(zip(batch, self._read_batch(batch, paired=before is not None), strict=True))
        known.update(
            {pair: _strongest([verdicts[pair[0], part] for part in parts]) for pair, parts in parts_of.items()}
        )
        return [known[pair] for pair in pairs]

    def _windows(self, text: str) -> list[str]:
        """Training turns have a sentence or two. Among more, one preference is drowned out."""
        sentences = re.split(r"(?<=[.!?])\s+|\s*\n\s*", text.strip())
        if len(sentences) <= 2 or len(text) <= SHORT_CHARACTERS:
            return self._slices(text)
        return list(dict.fromkeys(part for pair in pairwise(sentences) for part in self._slices(" ".join(pair))))

    def _slices(self, text: str) -> list[str]:
        spans = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
        if len(spans) <= WINDOW_TOKENS:
            return [text]
        return [text[start:end] for start, end in windows(spans, WINDOW_TOKENS, WINDOW_OVERLAP)]

    @sharing_cores()
    def _read_batch(self, batch: Sequence[tuple[str, str]], paired: bool) -> list[Verdict]:
        before, texts = map(list, zip(*batch, strict=True))
        tokens, offsets = tokenize(self.tokenizer, texts, before if paired else None)
        with torch.inference_mode():
            log_odds, tags = self.classifier({name: ids.to(best_device()) for name, ids in tokens.items()})
        rows = zip(texts, log_odds.tolist(), tags.softmax(-1).cpu().numpy(), offsets.numpy(), strict=True)
        return [Verdict(odds, () if paired else _things(text, tagged, spans)) for text, odds, tagged, spans in rows]


def tokenizer_of(encoder: str) -> Any:
    with fetching(encoder):
        return AutoTokenizer.from_pretrained(encoder, split_special_tokens=True)


def tokenize(tokenizer: Any, texts: list[str], before: list[str] | None = None) -> tuple[dict[str, Tensor], Tensor]:
    """The encoder's inputs, and each token's start and end in its text (batch, tokens, 2)."""
    settings = {"padding": True, "truncation": True, "max_length": 2 * WINDOW_TOKENS, "return_offsets_mapping": True}
    tokens = dict(tokenizer(*([texts] if before is None else [before, texts]), **settings, return_tensors="pt"))
    return tokens, tokens.pop("offset_mapping")


def _things(text: str, tags: np.ndarray, offsets: np.ndarray) -> tuple[tuple[str, int], ...]:
    """Runs of tagged words, each with its sign. If no word is likely, the likeliest stands in."""
    words = [
        (word, tags[inside].mean(0))
        for word in re.finditer(r"\w+(?:['’-]\w+)*|[,;.!?]", text)
        if (inside := (offsets[:, 0] < word.end()) & (offsets[:, 1] > word.start())).any()
    ]
    most_plain = max(0.5, min((tag[0] for _, tag in words), default=0))
    runs = [list(run) for tagged, run in groupby(words, lambda word: word[1][0] <= most_plain) if tagged]
    return tuple(
        (text[run[0][0].start() : run[-1][0].end()], 1 if sum(tag[1] - tag[2] for _, tag in run) > 0 else -1)
        for run in runs
    )


def _strongest(windows: list[Verdict]) -> Verdict:
    """The things of every window that passes, each with the last sign that it was given."""
    best = max(window.log_odds for window in windows)
    signs = dict(thing for window in windows if window.log_odds >= min(0, best) for thing in window.things)
    return Verdict(best, tuple(signs.items()))


@functools.cache
def _shared_classifier(path: str, fingerprint: str) -> Classifier:
    """The fingerprint is part of the key, so that weights retrained under the same name are loaded again."""
    classifier = load_weights(path, Classifier)
    if classifier.settings["lora"]:
        classifier.encoder = classifier.encoder.merge_and_unload()
    classifier.encoder.to(best_dtype())
    return classifier


# Training the filter: the paper's head on a frozen encoder, or LoRA on the encoder with a tagger beside the head.


def train_head(
    encoder: str, turns: Sequence[Utterance], path: Path, epochs: int = 5, *, paired: bool = False, seed: int = 0
) -> pd.DataFrame:
    """The paper's classifier. The encoder is frozen, so each turn is encoded once. Returns the learning curve."""
    with seeded(seed):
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
    batches = list(batched(rows, 4 * BATCH_SIZE, strict=False))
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
    with seeded(seed):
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


def _batches(turns: Sequence[Utterance], size: int) -> list[tuple[Utterance, ...]]:
    """Turns of roughly like length, so that little is padded and a batch is still mixed."""
    ordered = sorted(turns, key=lambda one: len(one.text) // 12)
    return list(batched(ordered, size, strict=False))


def _tags(batch: Sequence[Utterance], offsets: torch.Tensor) -> torch.Tensor:
    """Each token's tag (batch, tokens). Only preferences are tagged: whether a turn is one is the head's business."""
    tags = torch.full(offsets.shape[:2], IGNORED)
    for row, one, (starts, ends) in zip(tags, batch, offsets.transpose(1, 2), strict=True):
        if one.label:
            row[ends > starts] = 0
        for mention in one.mentions:
            row[(starts < mention.end) & (ends > mention.start)] = TAG_OF_SIGN[mention.sign]
    return tags

"""Training a memory controller. The language model is never trained."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn.functional import cross_entropy, softplus

from memlib.datasets.preferences import TrainingDialogue
from memlib.datasets.simulated import START
from memlib.memory import MemlibError, Recall
from memlib.methods.preflstm.controller import ADVICE, GatedVector, Note, SlotMemory, Vocabulary, logits_after
from memlib.methods.preflstm.filter import PreferenceFilter
from memlib.models.adapters import Tokens, mean_nll, trainable_copy
from memlib.models.encoder import Encoder
from memlib.models.language import LanguageModel
from memlib.models.loading import seeded
from memlib.models.reader import Reader
from memlib.models.training import Schedule, heaviness, recomputing, train

BATCH_SIZE = 8
MESSAGE_CHARACTERS, REPLY_TOKENS = 240, 24


@dataclass(frozen=True)
class Sample:
    """An episode as a controller sees it."""

    episode: TrainingDialogue
    notes: tuple[Note, ...]
    query: np.ndarray

    @property
    def evidence(self) -> list[int]:
        """The places of the notes that the reply rests on, unless the filter missed or misread them."""
        wanted = (_line(self.episode.evidence or ""), self.episode.sign)
        return [place for place, note in enumerate(self.notes) if (note.line, note.sign) == wanted]


@dataclass(frozen=True)
class _Row:
    sample: Sample
    tokens: Tokens
    wrong: list[int]
    weight: float  # of the choice between the reply and the wrong one


def _line(text: str) -> str:
    return f"user: {text}"


def samples_of(episodes: Sequence[TrainingDialogue], filter: PreferenceFilter, encoder: Encoder) -> list[Sample]:
    """Pass each history through the filter and the encoder."""
    texts = list(dict.fromkeys(text for episode in episodes for text in episode.history))
    verdicts = zip(texts, filter.read(texts), strict=True)
    passed = {_line(text): verdict.things for text, verdict in verdicts if verdict.probability >= 0.5}
    wanted = [*passed, *(thing for things in passed.values() for thing, _ in things), *(e.message for e in episodes)]
    vector = dict(zip(wanted, encoder.encode(wanted), strict=True))
    notes = {
        line: [Note(line, thing, sign, vector[line], vector[thing]) for thing, sign in things]
        for line, things in passed.items()
    }
    return [
        Sample(one, tuple(note for text in one.history for note in notes.get(_line(text), ())), vector[one.message])
        for one in episodes
    ]


def choice_loss(logits: torch.Tensor, reply: Sequence[int], wrong: Sequence[int]) -> torch.Tensor:
    """-log p(reply | reply or wrong), at the token where they part. `logits` end with those that predict the reply."""
    fork = next(place for place, (ours, theirs) in enumerate(zip(reply, wrong, strict=False)) if ours != theirs)
    return softplus(logits[fork - len(reply), wrong[fork]] - logits[fork - len(reply), reply[fork]])


def train_through(
    model: LanguageModel,
    controller: GatedVector | SlotMemory,
    samples: Sequence[Sample],
    schedule: Schedule,
    *,
    choice_weight: float = 0.0,
    pad_to: int = 0,
    resume_in: Path | None = None,
) -> pd.DataFrame:
    """Train a controller in place, by the reply's loss through the frozen model. Returns the learning curve.

    `pad_to` makes a mistake on purpose: replies are padded to this length with end tokens that count in the loss.
    """
    network, vocabulary = trainable_copy(model), Vocabulary(model)
    reader, end = Reader(model, ADVICE), [model.tokenizer.eos_token_id]

    def row_of(sample: Sample) -> _Row:
        prompt = reader.prepare(sample.episode.message[:MESSAGE_CHARACTERS], Recall(), START).prompt
        reply, wrong = (model.text_ids(text) + end for text in (sample.episode.reply, sample.episode.wrong))
        reply = reply[:REPLY_TOKENS] + end * (pad_to - min(len(reply), REPLY_TOKENS))
        weight = choice_weight * bool(sample.episode.wrong)
        return _Row(sample, (model.prompt_ids(prompt), reply), wrong, weight)

    def loss(module: Any, batch: Sequence[_Row]) -> torch.Tensor:
        soft_prompts = [module(row.sample.notes, row.sample.query, vocabulary).soft_prompt for row in batch]
        with recomputing(network):
            logits, labels = logits_after(network, soft_prompts, [row.tokens for row in batch])
        pairs = zip(logits, batch, strict=True)
        choices = [row.weight * choice_loss(own, row.tokens[1], row.wrong) for own, row in pairs if row.weight]
        return mean_nll(logits, labels) * heaviness(batch, lambda row: len(row.tokens[1])) + sum(choices) / len(batch)

    usable = [one for one in samples if one.episode.reply and _is_answerable(one, controller)]
    # Samples with the same message share a batch, where all that the memory does not explain cancels out.
    usable.sort(key=lambda one: Random(f"{schedule.seed}/{one.episode.message}/{len(one.episode.history)}").random())
    rows = [row_of(one) for one in usable[: schedule.steps * BATCH_SIZE]]
    rows.sort(key=lambda row: len(row.tokens[0]) // 4)
    controller.start_from(vocabulary)
    return train(controller, list(batched(rows, BATCH_SIZE, strict=False)), loss, schedule, resume_in=resume_in)


def _is_answerable(sample: Sample, controller: GatedVector | SlotMemory) -> bool:
    """A reply whose evidence never reaches the model would teach the controller that its memory misleads."""
    if isinstance(controller, SlotMemory) and controller.attend and sample.evidence:
        return int(controller.addressing.attention_logits(sample.notes, sample.query)[:-1].argmax()) in sample.evidence
    return bool(sample.evidence) or (not sample.episode.evidence and isinstance(controller, GatedVector))


def train_on_categories(controller: GatedVector, samples: Sequence[Sample], schedule: Schedule) -> pd.DataFrame:
    """The paper's other loss: a softmax over categories, here a topic and a sign. It never reaches W_M."""
    categories = sorted({(one.episode.topic, one.episode.sign) for one in samples})
    if len(categories) < 2:
        raise MemlibError("These samples have one category, so there is nothing to learn. Use dense dialogue.")
    with seeded(schedule.seed):
        network = torch.nn.ModuleList([controller, torch.nn.Linear(controller.size, len(categories))])

    def loss(_: Any, batch: Sequence[Sample]) -> torch.Tensor:
        logits = network[1](torch.stack([controller.state(one.notes) for one in batch]))
        labels = [categories.index((one.episode.topic, one.episode.sign)) for one in batch]
        return cross_entropy(logits, torch.tensor(labels, device=logits.device))

    return train(network, list(batched(_shuffled(samples, schedule), BATCH_SIZE, strict=False)), loss, schedule)


def train_addressing(memory: SlotMemory, samples: Sequence[Sample], schedule: Schedule) -> pd.DataFrame:
    """Teach the write gate and the read to find the turn that a reply rests on, or no slot if there is none."""

    def loss(_: Any, batch: Sequence[Sample]) -> torch.Tensor:
        losses = []
        for one in batch:
            log_attention = memory.addressing.attention_logits(one.notes, one.query).log_softmax(0)
            losses.append(-log_attention[one.evidence or [-1]].logsumexp(0))
        return torch.stack(losses).mean()

    usable = [one for one in samples if one.notes and (one.evidence or not one.episode.evidence)]
    return train(
        memory.addressing, list(batched(_shuffled(usable, schedule), 4 * BATCH_SIZE, strict=False)), loss, schedule
    )


def _shuffled(samples: Sequence[Sample], schedule: Schedule) -> list[Sample]:
    return Random(schedule.seed).sample(list(samples), len(samples))

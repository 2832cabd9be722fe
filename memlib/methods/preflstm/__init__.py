"""Pref-LSTM (Lou and Li, arXiv 2507.03042): a preference filter, and a memory that is read as soft tokens."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import cast

import numpy as np
import torch

from memlib.memory import Entry, MemlibError, Recall, Turn, first, instant, require_count
from memlib.methods.preflstm.controller import ADVICE, GatedVector, Note, SlotMemory, Vocabulary
from memlib.methods.preflstm.filter import PreferenceFilter
from memlib.methods.stored import StoredMemory
from memlib.models.encoder import Encoder
from memlib.models.language import LanguageModel
from memlib.models.loading import ENCODERS, SMALL_MODEL, load_weights, require_weights
from memlib.paths import CHECKPOINTS
from memlib.store import StorePath, exclusive

__all__ = ["ADVICE", "FilteredText", "GatedVector", "PrefLSTM", "PreferenceFilter", "SlotMemory"]

SHIPPED_MEMORY = CHECKPOINTS / "preference_memory.safetensors"
KINDS = {1: "like", -1: "dislike"}
SHORTLIST = 64


# The two memories that a preference filter can feed: plain text retrieval, and Pref-LSTM's soft prompt.


def load_controller(path: str | Path) -> GatedVector | SlotMemory:
    return cast(GatedVector | SlotMemory, load_weights(path, GatedVector, SlotMemory))


class FilteredText(StoredMemory):
    """Keeps the user's turns that the filter passes, and recalls those nearest to the query as text."""

    kind = "read"  # marks a turn that the filter has seen, so that it is never read twice
    searched_kinds = ("preference",)

    def __init__(
        self,
        store: StorePath = None,
        user: str = "default",
        *,
        filter: PreferenceFilter | None = None,
        threshold: float = 0.5,
        encoder: Encoder | str = ENCODERS["en"],
    ) -> None:
        if not 0 <= threshold <= 1:
            raise MemlibError(f"threshold is a probability, from 0 to 1, not {threshold}.")
        self.filter, self.threshold = filter or PreferenceFilter.load(), threshold
        super().__init__(store, user, encoder, scope=f"preflstm {self.filter.name} {float(threshold)}")

    def group(self, day: Sequence[Turn]) -> list[list[Turn]]:
        return [[turn] for turn in day if turn.role == "user"]

    @exclusive
    def entries(self, *, now: datetime) -> list[Entry]:
        return [entry for entry in super().entries(now=now) if entry.kind == "preference"]

    def _derive(self, groups: Sequence[Sequence[Turn]]) -> list[Entry]:
        """A turn that passes becomes a preference, and an entry for each thing that it likes or dislikes."""
        pieces = [(turn, *piece) for [turn] in groups for piece in enumerate(self.encoder.pieces(turn.text))]
        entries = [Entry.from_turns(turns, self.kind, "") for turns in groups]
        for (turn, number, text), verdict in zip(pieces, self.filter.read([text for *_, text in pieces]), strict=True):
            if verdict.probability >= self.threshold:
                said = replace(Entry.from_turns([replace(turn, text=text)], "preference"), id=f"{number}:{turn.id}")
                entries.append(said)
                for place, (thing, sign) in enumerate(verdict.things):
                    entries.append(replace(said, id=f"thing {place}/{said.id}", text=thing, kind=KINDS[sign]))
        return entries


class PrefLSTM(FilteredText):
    """Preferences as soft tokens for a frozen model. The shipped controller is the repaired one, for SmolLM2-135M.

    Any other reader gets the same preference as text. With `abstain`, an unrelated query gets neither.
    """

    def __init__(
        self,
        store: StorePath = None,
        user: str = "default",
        *,
        controller: GatedVector | SlotMemory | str | Path = SHIPPED_MEMORY,
        model: LanguageModel | None = None,
        abstain: bool = True,
        filter: PreferenceFilter | None = None,
        threshold: float = 0.5,
        encoder: Encoder | str = ENCODERS["en"],
    ) -> None:
        self.controller = load_controller(controller) if isinstance(controller, str | Path) else controller
        self.model, self.abstain = model or LanguageModel(SMALL_MODEL), abstain
        require_weights(self.model.name, "PrefLSTM's soft prompt")
        super().__init__(store, user, filter=filter, threshold=threshold, encoder=encoder)
        if self.encoder.width != self.controller.settings["input_width"]:
            raise MemlibError(f"This controller was not trained on the embeddings of {self.encoder.name}.")

    @exclusive
    def recall(self, query: str, *, now: datetime, k: int = 5) -> Recall:
        """The entries are scored by their share of attention. They are listed even when none is injected."""
        held, vector = self.notes(now=now), self.encoder.encode_query(query)
        require_count(k)
        if not held or not k:
            return Recall()
        with torch.inference_mode():
            held = [held[place] for place in self._shortlist([note for _, note in held], vector)]
            read = self.controller([note for _, note in held], vector, self._vocabulary)
        scored = [replace(entry, score=share) for (entry, _), share in zip(held, read.attention.tolist(), strict=True)]
        best: dict[str, Entry] = {}
        for entry in sorted(scored, key=lambda entry: (-entry.score, -instant(entry.time))):
            best.setdefault(entry.id, entry)
        ranked = tuple(first(best.values(), k))
        if self.abstain and not read.relevant:
            return Recall(ranked)
        return replace(Recall.of(ranked), soft_prompt=read.soft_prompt, soft_prompt_for=self.model.name)

    @exclusive
    def entries(self, *, now: datetime) -> list[Entry]:
        """A preference is retired once later turns have overwritten all of its slots."""
        held = self.notes(now=now)
        if isinstance(self.controller, GatedVector) or not held:
            return super().entries(now=now)
        latest = self.controller.addressing.latest([note for _, note in held], torch.arange(len(held)))
        overwritten = {entry.id for entry, _ in held} - {held[place][0].id for place in latest}
        return [replace(one, status="retired") if one.id in overwritten else one for one in super().entries(now=now)]

    @exclusive
    def notes(self, *, now: datetime) -> list[tuple[Entry, Note]]:
        """What the controller is given, oldest first, each with the preference that it came from."""
        self._catch_up()
        return sorted((pair for pair in self._notes if instant(pair[0].time) <= instant(now)), key=_said_at)

    def _shortlist(self, notes: Sequence[Note], query: np.ndarray) -> Sequence[int]:
        """The last word on each of the best matches, so that no read compares every slot with every other."""
        if isinstance(self.controller, GatedVector):
            return range(len(notes))
        best = self.controller.addressing.matches(notes, query).topk(min(SHORTLIST, len(notes))).indices
        return self.controller.addressing.latest(notes, best.cpu())

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        vocabulary = Vocabulary(self.model)
        if len(vocabulary.mean) != self.controller.settings["width"]:
            raise MemlibError(
                f"This controller's soft tokens do not fit {self.model.name}. Train one for it: lesson 22."
            )
        return vocabulary

    def _load(self) -> None:
        self._notes: list[tuple[Entry, Note]] = []
        super()._load()

    def _hold(self, entries: Sequence[Entry], vectors: np.ndarray) -> None:
        super()._hold(entries, vectors)
        vector = {entry.id: row for entry, row in zip(entries, vectors, strict=True)}
        for thing in (entry for entry in entries if entry.kind in KINDS.values()):
            said, sign = self._entries[thing.id.partition("/")[2]], 1 if thing.kind == "like" else -1
            self._notes.append((said, Note(said.text, thing.text, sign, vector[said.id], vector[thing.id])))


def _said_at(pair: tuple[Entry, Note]) -> float:
    return instant(pair[0].time)


# Pref-LSTM (Lou and Li 2025): a filter for preferences, and a gated memory that speaks in soft tokens.

"""The repaired memory: a slot for each preference, gated writes, and a read that attends from the query."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from memlib.methods.preflstm.notes import Note, Read, stacked
from memlib.methods.preflstm.soft_tokens import SOFT_TOKENS, THING_TOKENS, THINGS, Vocabulary

SHARPNESS = 30.0
# One learning rate serves all weights, so each is scaled by how far it has to move.
FRAME_GAIN, WORD_INERTIA, THRESHOLD_GAIN = 4.0, 2.0, 0.1
# A frozen model reads a faint copy of a word as "say this", and the copy turned round as "do not".
PUSH = {1: 0.25, -1: -0.25}


class Addressing(nn.Module):
    """Which slots a new preference closes, and which slot a query reads. It learns without the language model."""

    def __init__(self, input_width: int, by_thing: bool) -> None:
        super().__init__()
        self.by_thing = by_thing
        self.threshold_shift = nn.Parameter(torch.zeros(()))
        self.log_scales = nn.Parameter(torch.full((2,), math.log(10)))
        self.no_slot = nn.Sequential(nn.Linear(input_width, 64), nn.ReLU(), nn.Linear(64, 1))

    @property
    def threshold(self) -> Tensor:
        return 0.85 + THRESHOLD_GAIN * self.threshold_shift

    def keys(self, notes: Sequence[Note]) -> Tensor:
        return stacked([note.key if self.by_thing else note.sentence for note in notes], self.log_scales)

    def gates(self, notes: Sequence[Note], slots: Tensor) -> Tensor:
        """f (slots, notes): the share of each of these slots that is kept when each note is written."""
        keys = self.keys(notes)
        speakers = torch.from_numpy(np.unique([note.speaker for note in notes], return_inverse=True)[1])
        can_close = (slots[:, None] < torch.arange(len(notes))) & (speakers[slots, None] == speakers)
        return torch.sigmoid(SHARPNESS * (self.threshold - keys[slots] @ keys.T)).where(can_close.to(keys.device), 1)

    def kept(self, notes: Sequence[Note]) -> Tensor:
        """What is left of each slot (slots,) after all later writes."""
        return self.gates(notes, torch.arange(len(notes))).prod(1)

    def latest(self, notes: Sequence[Note], slots: Tensor) -> list[int]:
        """For each of these slots, the last one that closed it, or itself if it is open. Each is listed once."""
        closers = [(self.gates(notes, some).cpu() < 0.5) * torch.arange(len(notes)) for some in slots.split(512)]
        return torch.cat([last.amax(1) for last in closers]).maximum(slots).unique().tolist()

    def matches(self, notes: Sequence[Note], query: np.ndarray) -> Tensor:
        """How well each slot's key, and the sentence that it came from, answer the query (slots,)."""
        [q], sentences = stacked([query], self.log_scales), stacked([note.sentence for note in notes], self.log_scales)
        return self.log_scales.exp() @ torch.stack([self.keys(notes) @ q, sentences @ q])

    def attention_logits(self, notes: Sequence[Note], query: np.ndarray) -> Tensor:
        """Shape (slots + 1,). The last is for reading no slot."""
        open_matches = self.matches(notes, query) + self.kept(notes).clamp(min=1e-9).log()
        return torch.cat([open_matches, self.no_slot(stacked([query], self.log_scales))[0]])


class SlotMemory(nn.Module):
    """Without `attend`, the open slots are averaged. Without `words`, a slot holds the sentence's embedding."""

    def __init__(self, width: int, input_width: int = 384, attend: bool = True, words: bool = True) -> None:
        super().__init__()
        self.settings = {"width": width, "input_width": input_width, "attend": attend, "words": words}
        self.attend, self.words = attend, words
        self.addressing = Addressing(input_width, by_thing=words)
        self.frames = nn.Parameter(torch.zeros(1 + words, SOFT_TOKENS, width))  # with words: for likes, for dislikes
        self.W_M = nn.Parameter(torch.zeros((2, width, width) if words else (input_width, SOFT_TOKENS * width)))

    def start_from(self, vocabulary: Vocabulary) -> None:
        self.frames.data.copy_(vocabulary.starting_tokens() / FRAME_GAIN)
        if self.words:
            self.W_M.data.copy_(vocabulary.whitening() * WORD_INERTIA)

    def value(self, note: Note, vocabulary: Vocabulary) -> Tensor:
        """What a slot holds: soft tokens (tokens, width)."""
        if not self.words:
            return FRAME_GAIN * self.frames[0] + (stacked([note.sentence], self.W_M) @ self.W_M).view(SOFT_TOKENS, -1)
        side = int(note.sign < 0)
        words = normalize(vocabulary.centred(f" {note.thing}", THING_TOKENS).to(self.W_M) @ self.W_M[side]).float()
        soft_tokens = FRAME_GAIN * self.frames[side]
        soft_tokens[THINGS] = vocabulary.mean.to(words) + PUSH[note.sign] * vocabulary.spread * words.repeat(2, 1)
        return soft_tokens

    def forward(self, notes: Sequence[Note], query: np.ndarray, vocabulary: Vocabulary) -> Read:
        """Needs at least one note. Two slots' tokens do not blend into sense, so attention reads only its best."""
        with torch.no_grad(), torch.autocast(self.frames.device.type, enabled=False):
            logits = self.addressing.attention_logits(notes, query)
            kept = self.addressing.kept(notes)
        if not self.attend:
            shares, values = kept / kept.sum(), torch.stack([self.value(note, vocabulary) for note in notes])
            return Read((shares[:, None, None] * values).sum(0), shares)
        best = int(logits[:-1].argmax())
        return Read(
            self.value(notes[best], vocabulary), logits.softmax(0)[:-1], bool(logits[:-1].logsumexp(0) > logits[-1])
        )

"""From preferences to soft tokens: the paper's gate, and the slots that repair it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from memlib.datasets.preferences import SUGGESTING
from memlib.memory import MemlibError
from memlib.models.adapters import Tokens, reply_logits
from memlib.models.language import LanguageModel, Prompt
from memlib.models.reader import Style

SOFT_TOKENS, THING_TOKENS = 18, 4
THINGS = [5, 6, 7, 8, 13, 14, 15, 16]  # the soft tokens that can hold a thing's own words, twice over
# Short, because every token of it is paid for in every training step.
ADVICE = Style("{question}", system="Notes: {context}", max_tokens=24)

SIZES = {"gate": 768, "lstm": 512}

SHARPNESS = 30.0
# One learning rate serves all weights, so each is scaled by how far it has to move.
FRAME_GAIN, WORD_INERTIA, THRESHOLD_GAIN = 4.0, 2.0, 0.1
# A frozen model reads a faint copy of a word as "say this", and the copy turned round as "do not".
PUSH = {1: 0.25, -1: -0.25}


# What a memory controller is given: a note for each thing in a turn that the filter passed.


@dataclass(frozen=True)
class Note:
    line: str  # the turn, as "speaker: text"
    thing: str
    sign: int
    sentence: np.ndarray  # the turn's embedding: the paper's x
    key: np.ndarray  # the thing's embedding

    @property
    def speaker(self) -> str:
        return self.line.partition(": ")[0]


@dataclass(frozen=True)
class Read:
    """What a controller makes of its notes for one query."""

    soft_prompt: Tensor  # (tokens, the language model's width)
    attention: Tensor  # (notes,): each note's share in the soft prompt
    relevant: bool = True


def stacked(vectors: Sequence[np.ndarray], like: Tensor) -> Tensor:
    return torch.from_numpy(np.stack(vectors)).to(like)


# The frozen language model's side: its word embeddings, its prompt, and gradients that flow through it.


class Vocabulary:
    """A language model's word embeddings, in float32."""

    def __init__(self, model: LanguageModel) -> None:
        embeddings = model.network.get_input_embeddings()
        if embeddings not in _MEASURED:
            _MEASURED[embeddings] = _measure(embeddings)
        self.model, (self.table, self.mean, self.spread) = model, _MEASURED[embeddings]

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


_MEASURED = WeakKeyDictionary[nn.Module, tuple[Tensor, Tensor, float]]()


def _measure(embeddings: Any) -> tuple[Tensor, Tensor, float]:
    """Every word as the first layer gets it, the mean word, and how far a word usually lies from that."""
    with torch.inference_mode(False):  # training uses them too
        table = embeddings.weight.detach()
        table = table * embeddings.embed_scale if hasattr(embeddings, "embed_scale") else table  # as in Gemma
        variance, mean = torch.var_mean(table.float(), 0)
    return table, mean, variance.sum().sqrt().item()


class _AfterSoftPrompts(torch.nn.Module):
    """A network in which one id past the vocabulary stands for the next soft token."""

    def __init__(self, network: Any, soft_tokens: Tensor) -> None:
        super().__init__()
        self.network, self.soft_tokens = network, soft_tokens

    def forward(self, input_ids: Tensor, **settings: Any) -> Any:
        table = self.network.get_input_embeddings()
        is_soft = input_ids == table.num_embeddings
        words = table(input_ids.masked_fill(is_soft, 0))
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


# The memory as published: one vector, one gate, and a projection to soft tokens.


class GatedVector(nn.Module):
    """`cell` is the paper's "gate", or the "lstm" of its authors' code. The paper has one soft token."""

    def __init__(self, width: int, input_width: int = 384, cell: str = "gate", tokens: int = 1) -> None:
        super().__init__()
        if cell not in SIZES:
            raise MemlibError(f"cell must be 'gate' or 'lstm', not {cell!r}.")
        if not 1 <= tokens <= SOFT_TOKENS:
            raise MemlibError(f"tokens must be from 1 to {SOFT_TOKENS}, not {tokens}.")
        self.settings = {"width": width, "input_width": input_width, "cell": cell, "tokens": tokens}
        self.size, self.tokens, self.lstm = SIZES[cell], tokens, None
        if cell == "lstm":
            self.lstm = nn.LSTM(input_width, self.size)
        else:
            self.W_E = nn.Linear(input_width, self.size, bias=False)
            self.W_MM, self.W_EM = nn.Linear(self.size, self.size, bias=False), nn.Linear(self.size, self.size)
        self.W_M = nn.Linear(self.size, tokens * width)

    def start_from(self, vocabulary: Vocabulary) -> None:
        """Several tokens start as a phrase, as every repaired memory's do. The paper's one token starts at random."""
        if self.tokens > 1:
            self.W_M.bias.data = vocabulary.starting_tokens(self.tokens).flatten().to(self.W_M.bias)

    def step(self, M: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """The memory after a turn's embedding x, and the gate f: the share of each value that was kept."""
        E = self.W_E(x)
        f = torch.sigmoid(self.W_MM(M) + self.W_EM(E))
        return f * M + (1 - f) * E, f

    def state(self, notes: Sequence[Note]) -> Tensor:
        """The memory (size,) after these turns, oldest first."""
        M = self.W_M.weight.new_zeros(self.size)
        if not notes:
            return M
        turns = stacked([note.sentence for note in notes], M)
        if self.lstm is not None:
            return self.lstm(turns)[0][-1]
        for x in turns:
            M, _ = self.step(M, x)
        return M

    def forward(self, notes: Sequence[Note], query: np.ndarray, vocabulary: Vocabulary) -> Read:
        """The query plays no part."""
        soft_prompt = self.W_M(self.state(notes)).view(self.tokens, -1)
        return Read(soft_prompt, torch.ones(len(notes)) / max(1, len(notes)))


# The repaired memory: a slot for each preference, gated writes, and a read that attends from the query.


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

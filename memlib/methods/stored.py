"""What the methods that live in a store have in common: keeping in step with it, and summarising."""

import re
import textwrap
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date, datetime
from itertools import accumulate, batched

import numpy as np

from memlib.memory import Entry, Recall, Turn, first, instant
from memlib.models.encoder import Encoder
from memlib.search import VectorIndex
from memlib.store import Store, StorePath, exclusive
lazy from memlib.models.language import LanguageModel, Prompt

PROMPT_TOKENS = 1500
REPLY_TOKENS = 72
LINE_CHARACTERS = 400
# Given only "ok thanks", a model invents a person, or borrows the assistant's tastes.
LEAST_BYTES_TO_DESCRIBE = 12

TASKS_A_SAVE = 96


# Having a language model condense any number of lines into a sentence or two.


@dataclass(frozen=True)
class Task:
    """Lines to condense into an entry of this kind. `name` is whom a note or a portrait is about."""

    kind: str
    lines: tuple[str, ...]
    name: str = ""


@dataclass(frozen=True)
class Job:
    """The task that writes the entry with this id, and the turns that it comes from."""

    id: str
    task: Task
    sources: Sequence[Turn]


def whole_sentences(text: str) -> str:
    """The text up to the end of its last sentence."""
    match = re.match(r".*(?:[.!?](?=\s|$)|[。！？])", text, re.DOTALL)
    return match[0] if match else ""


class Condenser(ABC):
    """What is too long for one prompt is condensed in rounds."""

    def __init__(self, model: LanguageModel) -> None:
        self.model, self.name = model, model.name
        self.lost_parts = 0  # parts of long tasks that are missing from a text that was written

    @abstractmethod
    def prompt(self, task: Task) -> Prompt: ...

    def write(self, tasks: Sequence[Task]) -> list[str]:
        """One text a task, or "" where the model did not finish a sentence."""
        if not tasks:
            return []
        parts = [[self.prompt(part) for part in self._split(task)] for task in tasks]
        replies = iter(self.model.generate([prompt for prompts in parts for prompt in prompts], REPLY_TOKENS))
        texts = []
        for prompts in parts:
            written = [(prompt, next(replies)) for prompt in prompts]
            whole = [
                (prompt, reply.text if reply.finished else whole_sentences(reply.text)) for prompt, reply in written
            ]
            texts.append(tuple(text for prompt, text in whole if text.strip(" .") not in ("", prompt.opening)))
            self.lost_parts += len(prompts) - len(texts[-1]) if texts[-1] else 0
        longer = [replace(task, lines=lines) for task, lines in zip(tasks, texts, strict=True) if len(lines) > 1]
        merged = iter(self.write(longer))
        return [next(merged) if len(lines) > 1 else "".join(lines) for lines in texts]

    def _split(self, task: Task) -> list[Task]:
        parts: list[list[str]] = [[]]
        room = PROMPT_TOKENS
        for line in (piece for whole in task.lines for piece in textwrap.wrap(whole, 2 * LINE_CHARACTERS)):
            tokens = len(self.model.text_ids(line))
            if tokens > room and parts[-1]:
                parts.append([])
                room = PROMPT_TOKENS
            parts[-1].append(line)
            room -= tokens
        return [replace(task, lines=tuple(lines)) for lines in parts]


# What the methods that search a store have in common.


class StoreView(ABC):
    """A method's picture of one user's store, read again whenever someone else has written to it."""

    def __init__(self, store: StorePath, user: str, encoder: Encoder | str, scope: str) -> None:
        self.encoder = encoder if isinstance(encoder, Encoder) else Encoder(encoder)
        self._store = Store(store, user)
        self.lock = self._store.lock
        self._scope = f"{scope} {self.encoder.name}"
        self._version: int | None = None
        self._catch_up()

    @exclusive
    def forget(self, turn_ids: Iterable[str]) -> None:
        self._version = None
        self._store.forget(turn_ids)
        self._catch_up()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """A transaction over an up-to-date view. If it fails, the view is read again from the store."""
        try:
            with self._store.transaction():
                if self._version != self._store.version():
                    self._version = self._store.version()
                    self._load()
                yield
        except BaseException:
            self._version = None
            raise

    def _catch_up(self) -> None:
        """Take in what other methods and processes have stored or erased."""
        if self._version != self._store.version():
            with self._writing():
                pass

    @abstractmethod
    def _load(self) -> None:
        """Build the picture afresh from the store, inside a transaction."""


class StoredMemory(StoreView):
    """Keeps one method's entries, in the store and in a FAISS index, in step with the user's turns.

    A subclass names the `kind` of its verbatim entries, and may group a day's turns into them in its own way.
    """

    kind = "turn"
    searched_kinds: tuple[str, ...] = ("turn",)

    def group(self, day: Sequence[Turn]) -> list[list[Turn]]:
        return [[turn] for turn in day]

    @exclusive
    def observe(self, turns: Iterable[Turn]) -> None:
        with self._writing():
            new = self._store.add_turns(turns)
            for turn in new:
                self._days[turn.time.date()].append(turn)
            self._index_days({turn.time.date() for turn in new})

    @exclusive
    def recall(self, query: str, *, now: datetime, k: int = 5) -> Recall:
        return Recall.of(first(self._search(query, now), k))

    @exclusive
    def entries(self, *, now: datetime) -> list[Entry]:
        self._catch_up()
        past = [entry for entry in self._entries.values() if instant(entry.time) <= instant(now)]
        return sorted(past, key=lambda entry: instant(entry.time))

    def _search(self, query: str, now: datetime) -> Iterator[Entry]:
        """Entries from no later than `now`, by falling cosine."""
        self._catch_up()
        for id, score in self._index.ranked(self.encoder.encode_query(query)):
            if instant(self._entries[id].time) <= instant(now):
                yield replace(self._entries[id], score=score)

    def _load(self) -> None:
        self._days: dict[date, list[Turn]] = defaultdict(list)
        for turn in self._store.turns():
            self._days[turn.time.date()].append(turn)
        self._entries: dict[str, Entry] = {}
        self._verbatim: dict[date, dict[str, Entry]] = defaultdict(dict)
        self._index = VectorIndex(self.encoder.width)
        entries, vectors = self._store.entries(self._scope)
        if entries:
            self.encoder.require_same(entries[0].text, vectors[0])
        self._hold(entries, vectors)
        self._index_days(self._days)

    def _index_days(self, days: Iterable[date]) -> None:
        """Make these days' verbatim entries match their turns, embedding only those that differ."""
        new: list[list[Turn]] = []
        dropped: list[Entry] = []
        for day in sorted(days):
            self._days[day].sort(key=lambda turn: instant(turn.time))
            held = self._verbatim[day].values()
            groups = {tuple(turn.id for turn in group): group for group in self.group(self._days[day])}
            done = {entry.sources for entry in held}
            dropped += [entry for entry in held if entry.sources not in groups]
            new += [group for ids, group in groups.items() if ids not in done]
        self._replace(dropped, self._derive(new))

    def _derive(self, groups: Sequence[Sequence[Turn]]) -> list[Entry]:
        """The entries to write for groups of turns that are new."""
        return [entry for group in groups for entry in self._quote(group)]

    def _quote(self, turns: Sequence[Turn]) -> list[Entry]:
        whole = Entry.from_turns(turns, self.kind)
        pieces = self.encoder.pieces(whole.text)
        # The number goes before the turn's id, where no other id can imitate it.
        ids = [whole.id] + [f"{self.kind}#{number}:{turns[0].id}" for number in range(1, len(pieces))]
        return [replace(whole, id=id, text=text) for id, text in zip(ids, pieces, strict=True)]

    def _condense(self, write: Callable[[Sequence[Task]], list[str]], jobs: Sequence[Job]) -> int:
        """Write the entries that are missing, or lack some of their sources. Returns how many the model failed at."""
        due, failures = [job for job in jobs if not self._covers(job.id, job.sources)], 0
        for batch in batched(due, TASKS_A_SAVE, strict=False):
            texts = write([job.task for job in batch])
            failures += texts.count("")
            with self._writing():
                written = [
                    replace(Entry.from_turns(job.sources, job.task.kind, text), id=job.id)
                    for job, text in zip(batch, texts, strict=True)
                    # Another process may have erased a source while the model was writing.
                    if text and self._store.holds(turn.id for turn in job.sources)
                ]
                self._replace([self._entries[entry.id] for entry in written if entry.id in self._entries], written)
        return failures

    def _covers(self, id: str, turns: Iterable[Turn]) -> bool:
        return id in self._entries and {turn.id for turn in turns} <= set(self._entries[id].sources)

    def _replace(self, dropped: Sequence[Entry], added: Sequence[Entry]) -> None:
        vectors = self.encoder.encode([entry.text for entry in added])
        self._store.drop_entries(self._scope, [entry.id for entry in dropped])
        self._store.put_entries(self._scope, added, vectors)
        self._index.remove([entry.id for entry in dropped])
        for entry in dropped:
            del self._entries[entry.id]
            self._verbatim[entry.time.date()].pop(entry.id, None)
        self._hold(added, vectors)

    def _with_speaker(self, piece: Entry) -> Entry:
        """A piece from the middle of a long turn must not pass for the user's words if they are the assistant's."""
        if not piece.text.startswith("… "):
            return piece
        turns, opening = [turn for turn in self._days[piece.time.date()] if turn.id in piece.sources], piece.text[2:-2]
        start = " ".join(turn.line for turn in turns).find(opening)
        ends = accumulate(len(turn.line) + 1 for turn in turns)
        speakers = (turn.speaker for turn, end in zip(turns, ends, strict=True) if start < end)
        return replace(piece, text=f"{next(speakers)}: {piece.text}") if turns else piece

    def _hold(self, entries: Sequence[Entry], vectors: np.ndarray) -> None:
        for entry in entries:
            self._entries[entry.id] = self._with_speaker(entry) if entry.kind == self.kind else entry
            if entry.kind == self.kind:
                self._verbatim[entry.time.date()][entry.id] = entry
        searched = [row for row, entry in enumerate(entries) if entry.kind in self.searched_kinds]
        self._index.add([entries[row].id for row in searched], vectors[searched])

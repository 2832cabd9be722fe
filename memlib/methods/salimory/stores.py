"""Notes, and the three stores in which they are filed. Nothing is decided here: the model's lines are carried out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta

import numpy as np

from memlib.memory import Entry, Status, Turn, spell_date
from memlib.methods.salimory.grammar import STORE_OF, STORES
from memlib.search import VectorIndex

WORKING_SLOTS = 5


@dataclass(frozen=True)
class Said:
    """A turn, or one part of a long one: what the filter reads at a time."""

    turn: Turn
    text: str
    part: int = 0


@dataclass(frozen=True)
class Note:
    """A label, and words quoted from a turn."""

    turn: Turn
    label: str
    words: str
    part: int = 0

    @property
    def id(self) -> str:
        return f"note#{self.part}:{self.turn.id}"

    @property
    def store(self) -> str:
        return STORE_OF[self.label]

    @property
    def line(self) -> str:
        """As the policy wrote it, and reads it."""
        return f"{self.label}: {self.words}"

    @property
    def sentence(self) -> str:
        """As the reader gets it."""
        if self.label.startswith("worry"):
            began = self.turn.time - timedelta(days=self.label.endswith("yesterday"))
            return f"{self.words} on {spell_date(began)}"
        wording = {"likes": "I like {}", "dislikes": "I dislike {}"}
        return wording.get(self.label, "{}").format(self.words)


class Stores:
    """An entry is a note and any that were merged into it. Notes must be filed in order of time."""

    def __init__(self, width: int, kinds: Sequence[str] = STORES, slots: int = WORKING_SLOTS) -> None:
        self.kinds = kinds
        self.width, self._slots, self._active = width, slots, VectorIndex(width)
        self._notes: dict[str, Note] = {}
        self._entry_of: dict[str, str] = {}
        self._members: dict[str, list[Note]] = {}
        self._status: dict[str, Status] = {}
        self._working: list[str] = []  # the latest last

    def nearest(self, vector: np.ndarray) -> Iterator[tuple[Note, float]]:
        """The best note of each active entry, by falling cosine."""
        seen = set()
        for id, score in self._active.ranked(vector):
            if self._entry_of[id] not in seen:
                seen.add(self._entry_of[id])
                yield self._notes[id], score

    def related(self, new: Note, vector: np.ndarray) -> tuple[Note, float] | None:
        """The same speaker's nearest note in the same store, and its cosine."""
        shelf = (new.store, new.turn.speaker)
        return next((hit for hit in self.nearest(vector) if (hit[0].store, hit[0].turn.speaker) == shelf), None)

    def file(self, new: Note, vector: np.ndarray, action: str = "add", old: Note | None = None) -> None:
        """Add the new note as an entry, merge it into the old note's, or add it and retire the old note's."""
        if old and action == "retire":
            self._close(self._entry_of[old.id], "retired")
        entry = self._entry_of[old.id] if old and action == "merge" else new.id
        self._notes[new.id], self._entry_of[new.id], self._status[entry] = new, entry, "active"
        self._members.setdefault(entry, []).append(new)
        self._active.add([new.id], vector[None])
        if new.store == "working":
            self._working = [other for other in self._working if other != entry] + [entry]
            if len(self._working) > self._slots:
                self._close(self._working[0], "faded")

    def _close(self, entry: str, status: Status) -> None:
        self._status[entry] = status
        self._working = [other for other in self._working if other != entry]
        self._active.remove([note.id for note in self._members[entry]])

    def entry(self, note: Note, score: float = 0.0) -> Entry:
        """The entry that holds this note."""
        id = self._entry_of[note.id]
        notes: Sequence[Note] = self._members[id]
        text = f"{note.turn.speaker}: {'; '.join(dict.fromkeys(one.sentence for one in notes))}"
        sources = tuple(dict.fromkeys(one.turn.id for one in notes))
        return Entry(id, text, note.store, notes[-1].turn.time, score, sources, self._status[id])

    def entries(self) -> list[Entry]:
        return [self.entry(notes[0]) for notes in self._members.values()]

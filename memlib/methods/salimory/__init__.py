"""SaliMory (Zhang et al., 2026): one model that filters, files and composes, trained with stage-wise rewards."""

import json
import math
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import batched, islice

import numpy as np

from memlib.memory import Entry, MemlibError, Recall, Turn, first, instant
from memlib.methods.salimory.policy import STORES, Decision, Policy, RolePrompt
from memlib.methods.salimory.roles import (
    WORKING_SLOTS,
    Decide,
    Links,
    Note,
    Role,
    Stores,
    composing,
    filtering,
    linking,
    noting,
    play,
)
from memlib.models.encoder import Encoder
from memlib.models.loading import ENCODERS
from memlib.paths import progress
from memlib.store import Store, StorePath, exclusive

__all__ = ["Policy", "SaliMory"]

TURNS_A_SAVE = 256
# Rather than say that nothing is known, use the likeliest note if the policy gives it this chance.
SECOND_LOOK = 0.1
NOTHING = "Nothing is known about this."


def profile_of(entries: Sequence[Entry]) -> Recall:
    return Recall.of(entries) if entries else Recall((), NOTHING)


class SaliMory:
    """One model filters turns, files them in three stores, and composes a profile for each query.

    Notes for a store that `stores` leaves out are not filed. `decisions` holds the lines of the latest call.
    """

    def __init__(
        self,
        store: StorePath = None,
        user: str = "default",
        *,
        policy: Policy | None = None,
        encoder: Encoder | str = ENCODERS["en"],
        stores: Sequence[str] = STORES,
        working_slots: int = WORKING_SLOTS,
        second_look: float | None = SECOND_LOOK,
    ) -> None:
        if not set(stores) <= set(STORES):
            raise MemlibError(f"stores takes a list from {', '.join(STORES)}, not {stores!r}.")
        if working_slots < 1:
            raise MemlibError(f"working_slots must be one or more, not {working_slots}.")
        if second_look is not None and not 0 <= second_look <= 1:
            raise MemlibError(f"second_look is a probability, or None, not {second_look}.")
        self.policy, self.encoder = policy or Policy(), encoder if isinstance(encoder, Encoder) else Encoder(encoder)
        self.stores, self.working_slots, self.second_look = tuple(stores), working_slots, second_look
        self.decisions: list[Decision] = []
        self._store = Store(store, user)
        self.lock = self._store.lock
        self._version: tuple[int, str] | None = None  # the store's, and the scope
        self._vectors: dict[Note, np.ndarray] = {}
        self._links: Links = {}
        self._start_over()

    @exclusive
    def observe(self, turns: Iterable[Turn]) -> None:
        self.decisions = []
        self._catch_up(self._store.add_turns(turns))

    @exclusive
    def recall(self, query: str, *, now: datetime, k: int = 5) -> Recall:
        self.decisions, vector = [], self.encoder.encode_query(query)
        return profile_of(first(self._play(composing(self._stores_at(now), query, vector), self._choose_notes), k))

    @exclusive
    def entries(self, *, now: datetime) -> list[Entry]:
        """`kind` is the store. An entry pushed out of the working memory has faded."""
        return sorted(self._stores_at(now).entries(), key=lambda entry: instant(entry.time))

    @exclusive
    def forget(self, turn_ids: Iterable[str]) -> None:
        """An entry that a forgotten turn had retired is active again."""
        self._store.forget(turn_ids)
        self.policy.clear()
        self.decisions = []
        self._load()
        self._version = None

    @property
    def _scope(self) -> str:
        return f"salimory {self.policy.name} {self.encoder.name}"

    def _empty(self) -> Stores:
        return Stores(self.encoder.width, self.stores, self.working_slots)

    def _start_over(self) -> None:
        self._filed, self._latest = self._empty(), -math.inf  # and the time of the last note in it
        self._unfiled: list[Note] = list(self._vectors)

    def _choose_notes(self, role_prompts: Sequence[RolePrompt]) -> list[str]:
        lines = self.policy.decide(role_prompts)
        if role_prompts and "use" not in lines and self.second_look is not None:
            chances = self.policy.chances([Decision(role_prompt, "use") for role_prompt in role_prompts])
            if max(chances) >= self.second_look:
                lines[chances.index(max(chances))] = "use"
        return lines

    def _play[Result](self, role: Role[Result], decide: Decide | None = None) -> Result:
        [(result, decisions)] = play(decide or self.policy.decide, [role])
        self.decisions += decisions
        return result

    def _stores_at(self, now: datetime) -> Stores:
        self._catch_up()
        if self._latest <= instant(now):
            return self._filed
        past = self._empty()
        self._file(past, [note for note in self._vectors if instant(note.turn.time) <= instant(now)])
        return past

    def _catch_up(self, new: Sequence[Turn] = ()) -> None:
        """Read the new turns, and whatever other methods and processes have stored, saving as it goes."""
        version = self._store.version(), self._scope  # the policy may have been trained since
        known, self._version = self._version, None  # stays None if this is cut short
        unread = new if version == known else self._load()
        for turns in progress(list(batched(unread, TURNS_A_SAVE, strict=False)), "Reading"):
            self._read(turns)
        if self._unfiled:
            if min(instant(note.turn.time) for note in self._unfiled) < self._latest:
                self._start_over()
            self._file(self._filed, self._unfiled)
            self._latest, self._unfiled = max(instant(note.turn.time) for note in self._unfiled), []
        self._version = version

    def _read(self, turns: Sequence[Turn]) -> None:
        notes = self._play(noting(self._play(filtering(turns))))
        vectors = dict(zip(notes, self.encoder.encode([note.words for note in notes]), strict=True))
        rows = [(Entry.from_turns([turn], "read", ""), b"") for turn in turns]
        for note, vector in vectors.items():
            entry = Entry(note.id, note.words, note.label, note.turn.time, sources=(note.turn.id,))
            rows.append((entry, vector.astype("<f4").tobytes()))
        self._save(rows)
        self._vectors |= vectors
        self._unfiled += notes

    def _file(self, stores: Stores, notes: Sequence[Note]) -> None:
        ordered = sorted(notes, key=lambda note: instant(note.turn.time))
        for part in progress(list(batched(ordered, TURNS_A_SAVE, strict=False)), "Filing"):
            known = len(self._links)
            batch = {note: self._vectors[note] for note in part}
            self._play(linking(stores, batch, self._links))
            self._save(
                [(_link_entry(old, new, line), b"") for (old, new), line in islice(self._links.items(), known, None)]
            )

    def _save(self, rows: Sequence[tuple[Entry, bytes]]) -> None:
        if rows:
            with self._store.transaction():
                # While the model wrote, another process may have read the same turns, or erased one.
                self._store.drop_entries(self._scope, [entry.id for entry, _ in rows])
                self._store.put_blobs(self._scope, [row for row in rows if self._store.holds(row[0].sources)])

    def _load(self) -> list[Turn]:
        """Take up the stored decisions, and return the turns that have not been read."""
        with self._store.transaction():
            turns, rows = {turn.id: turn for turn in self._store.turns()}, self._store.blobs(self._scope)
        self._vectors = {}
        for entry, blob in rows:
            if blob:
                part = int(entry.id.removeprefix("note#").partition(":")[0])
                self._vectors[Note(turns[entry.sources[0]], entry.kind, entry.text, part)] = np.frombuffer(blob, "<f4")
        for note, vector in first(self._vectors.items(), 1):
            self.encoder.require_same(note.words, vector)
        notes = {note.id: note for note in self._vectors}
        pairs = ((json.loads(entry.id), entry.text) for entry, _ in rows if entry.kind == "link")
        self._links = {(notes[old], notes[new]): line for (old, new), line in pairs if {old, new} <= notes.keys()}
        self._start_over()
        read = {entry.sources[0] for entry, _ in rows if entry.kind == "read"}
        return [turn for id, turn in turns.items() if id not in read]


def _link_entry(old: Note, new: Note, line: str) -> Entry:
    sources = tuple(dict.fromkeys([old.turn.id, new.turn.id]))
    return Entry(json.dumps([old.id, new.id]), line, "link", new.turn.time, sources=sources)

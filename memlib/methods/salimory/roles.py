"""The three roles, and the three stores that their decisions fill."""

import re
import textwrap
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice
from typing import Any

import numpy as np

from memlib.memory import Entry, Status, Turn, one_line, spell_date
from memlib.methods.salimory.policy import (
    STORE_OF,
    STORES,
    Decision,
    RolePrompt,
    keep_prompt,
    link_prompt,
    note_prompt,
    use_prompt,
)
from memlib.search import VectorIndex

WORKING_SLOTS = 5

PART_CHARACTERS = 180
QUERY_CHARACTERS = 400
SHORTLIST = 5
CONTROL = re.compile(r"[\x00-\x1f\x7f]")  # a tokenizer may drop these, and a quotation would then differ


# Notes, and the three stores in which they are filed. Nothing is decided here: the model's lines are carried out.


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


# The three roles. Each yields asks and is sent the model's lines, so that many can share a batch.


type Role[Result] = Generator[list[RolePrompt], list[str], Result]
Decide = Callable[[Sequence[RolePrompt]], list[str]]
Links = dict[tuple[Any, ...], str]  # from an old and a new note to the line


def play[Result](decide: Decide, roles: Sequence[Role[Result]]) -> list[tuple[Result, list[Decision]]]:
    """Run the roles side by side, with one call of the model a round. Gives each one's result and decisions."""
    results: dict[int, Result] = {}
    decisions: list[list[Decision]] = [[] for _ in roles]
    replies: dict[int, list[str] | None] = dict.fromkeys(range(len(roles)))
    while replies:
        waiting = {}
        for number, reply in replies.items():
            try:
                waiting[number] = next(roles[number]) if reply is None else roles[number].send(reply)
            except StopIteration as finished:
                results[number] = finished.value
        lines = iter(decide([role_prompt for role_prompts in waiting.values() for role_prompt in role_prompts]))
        replies = {}
        for number, role_prompts in waiting.items():
            replies[number] = own = list(islice(lines, len(role_prompts)))
            decisions[number] += map(Decision, role_prompts, own, strict=True)
    return [(results[number], decisions[number]) for number in range(len(roles))]


def parts_of(turn: Turn) -> list[Said]:
    """Each line of the turn, in runs of whole sentences that suit one note."""
    texts: list[str] = []
    for line in turn.text.splitlines():
        room = 0
        for sentence in re.split(r"(?<=[.!?]) ", one_line(CONTROL.sub(" ", line))):
            for piece in textwrap.wrap(sentence, PART_CHARACTERS, break_on_hyphens=False):
                if len(piece) < room:
                    texts[-1] += f" {piece}"
                else:
                    texts.append(piece)
                room = PART_CHARACTERS - len(texts[-1])
    return [Said(turn, text, part) for part, text in enumerate(texts)]


def filtering(turns: Iterable[Turn]) -> Role[list[Said]]:
    """Keep or drop what the user said. The assistant's turns are not offered: they are not the user's words."""
    offered = [said for turn in turns if turn.role == "user" for said in parts_of(turn)]
    lines = yield [keep_prompt(said) for said in offered]
    return [said for said, line in zip(offered, lines, strict=True) if line == "keep"]


def noting(kept: Sequence[Said]) -> Role[list[Note]]:
    """The first half of filing: choose a label, and with it the store, and write the note."""
    lines = yield [note_prompt(said) for said in kept]
    written = (line.partition(": ") for line in lines)
    return [Note(said.turn, label, words, said.part) for said, (label, _, words) in zip(kept, written, strict=True)]


def linking(stores: Stores, notes: Mapping[Note, np.ndarray], links: Links) -> Role[None]:
    """The second half: set each note against the nearest in its store. New decisions are added to `links`."""

    notes = {note: vector for note, vector in notes.items() if note.store in stores.kinds}

    def settling(role_prompts: Sequence[RolePrompt]) -> Role[None]:
        if undecided := [role_prompt for role_prompt in role_prompts if role_prompt.about not in links]:
            lines = yield undecided
            links.update(zip([role_prompt.about for role_prompt in undecided], lines, strict=True))

    def meeting(held: Stores, new: Note) -> tuple[Note | None, list[RolePrompt]]:
        found = held.related(new, notes[new])
        return (found[0], [link_prompt(found[0], new, found[1])]) if found else (None, [])

    # What a note meets depends on the decisions before it, but a dry run finds most pairs, to ask in one batch.
    dry_run, likely = Stores(stores.width), []
    for new, vector in notes.items():
        old, role_prompts = meeting(dry_run, new)
        likely += role_prompts
        dry_run.file(new, vector, links.get((old, new), "add"), old)
    yield from settling(likely)
    for new, vector in notes.items():
        old, role_prompts = meeting(stores, new)
        yield from settling(role_prompts)
        stores.file(new, vector, links.get((old, new), "add"), old)


def composing(stores: Stores, query: str, vector: np.ndarray) -> Role[list[Entry]]:
    """Make the profile for a query out of the nearest entries. It may be empty."""
    shortlist = list(islice(stores.nearest(vector), SHORTLIST))
    cue = one_line(query)[-QUERY_CHARACTERS:]
    lines = yield [use_prompt(cue, *found) for found in shortlist]
    return [stores.entry(*found) for found, line in zip(shortlist, lines, strict=True) if line == "use"]

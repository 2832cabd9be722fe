"""The three roles. Each yields asks and is sent the model's lines, so that many can share a batch."""

import re
import textwrap
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from memlib.memory import Entry, Turn, one_line
from memlib.methods.salimory.grammar import Ask, Decision, keep_ask, link_ask, note_ask, use_ask
from memlib.methods.salimory.stores import Note, Said, Stores

PART_CHARACTERS = 180
QUERY_CHARACTERS = 400
SHORTLIST = 5
CONTROL = re.compile(r"[\x00-\x1f\x7f]")  # a tokenizer may drop these, and a quotation would then differ

type Role[Result] = Generator[list[Ask], list[str], Result]
Decide = Callable[[Sequence[Ask]], list[str]]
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
        lines = iter(decide([ask for asks in waiting.values() for ask in asks]))
        replies = {}
        for number, asks in waiting.items():
            replies[number] = own = list(islice(lines, len(asks)))
            decisions[number] += map(Decision, asks, own, strict=True)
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
    lines = yield [keep_ask(said) for said in offered]
    return [said for said, line in zip(offered, lines, strict=True) if line == "keep"]


def noting(kept: Sequence[Said]) -> Role[list[Note]]:
    """The first half of filing: choose a label, and with it the store, and write the note."""
    lines = yield [note_ask(said) for said in kept]
    written = (line.partition(": ") for line in lines)
    return [Note(said.turn, label, words, said.part) for said, (label, _, words) in zip(kept, written, strict=True)]


def linking(stores: Stores, notes: Mapping[Note, np.ndarray], links: Links) -> Role[None]:
    """The second half: set each note against the nearest in its store. New decisions are added to `links`."""

    notes = {note: vector for note, vector in notes.items() if note.store in stores.kinds}

    def settling(asks: Sequence[Ask]) -> Role[None]:
        if undecided := [ask for ask in asks if ask.about not in links]:
            lines = yield undecided
            links.update(zip([ask.about for ask in undecided], lines, strict=True))

    def meeting(held: Stores, new: Note) -> tuple[Note | None, list[Ask]]:
        found = held.related(new, notes[new])
        return (found[0], [link_ask(found[0], new, found[1])]) if found else (None, [])

    # What a note meets depends on the decisions before it, but a dry run finds most pairs, to ask in one batch.
    dry_run, likely = Stores(stores.width), []
    for new, vector in notes.items():
        old, asks = meeting(dry_run, new)
        likely += asks
        dry_run.file(new, vector, links.get((old, new), "add"), old)
    yield from settling(likely)
    for new, vector in notes.items():
        old, asks = meeting(stores, new)
        yield from settling(asks)
        stores.file(new, vector, links.get((old, new), "add"), old)


def composing(stores: Stores, query: str, vector: np.ndarray) -> Role[list[Entry]]:
    """Make the profile for a query out of the nearest entries. It may be empty."""
    shortlist = list(islice(stores.nearest(vector), SHORTLIST))
    cue = one_line(query)[-QUERY_CHARACTERS:]
    lines = yield [use_ask(cue, *found) for found in shortlist]
    return [stores.entry(*found) for found, line in zip(shortlist, lines, strict=True) if line == "use"]

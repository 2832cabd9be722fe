"""Giving messages their times and ids, storing them, and writing them out again."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from memlib.datasets.chats.files import EXPORTED, file_messages
from memlib.datasets.chats.messages import Message, Skipped
from memlib.datasets.chats.times import read_time, settle_order
from memlib.errors import MemlibError
from memlib.memory import SURROGATE, Turn, instant, usual_role
from memlib.paths import user_path
from memlib.progress import progress
from memlib.store import Store, StorePath

MOST_CHARACTERS = 1_000_000
ALREADY_STORED = "already stored"


@dataclass(frozen=True)
class Report:
    imported: int
    reasons: dict[str, int]  # what was skipped, and why
    undated: int  # turns that took the time of the one before, or of the file

    @property
    def skipped(self) -> int:
        return sum(self.reasons.values())

    def __str__(self) -> str:
        lines = [f"Imported {self.imported:,} turns. Skipped {self.skipped:,}{':' if self.reasons else '.'}"]
        lines += [f"{count:>7,}  {reason}" for reason, count in self.reasons.items()]
        undated = f"{self.undated:,} turns have no time. They are dated by the turn before, or by the file."
        return "\n".join(lines + [undated] * bool(self.undated))


def read_chats(
    path: str | Path, *, date_order: str | None = None, encoding: str | None = None
) -> tuple[list[Turn], Report]:
    """A file's turns, and what importing them into an empty store would report."""
    path, skipped = user_path(path), Skipped()
    messages = list(map(_within_limit, file_messages(path, encoding, skipped)))
    time, order = datetime.fromtimestamp(int(path.stat().st_mtime), UTC), settle_order(messages, date_order)
    times = [None if one.time in (None, "") else read_time(one, order) for one in progress(messages, "Dating")]
    time, turns = next(filter(None, times), time), dict[str, Turn]()
    for message, written, id in zip(messages, times, _ids(messages, times), strict=True):
        time, text = written or time, SURROGATE.sub("\ufffd", message.text)  # an emoji that was cut in half
        turn = Turn(id, message.speaker, text, time, message.session, message.role)
        skipped["given twice"] += id in turns
        first = turns.setdefault(id, turn)
        if (first.line, first.session) != (turn.line, turn.session) or (
            message.id and written not in (None, first.time)
        ):
            raise MemlibError(f"{message.place} reuses the id {id!r} for another turn. Remove the ids, or mend them.")
    return list(turns.values()), Report(len(turns), dict(+skipped), times.count(None))


def _within_limit(message: Message) -> Message:
    if len(message.text) > MOST_CHARACTERS:
        raise MemlibError(f"{message.place} has a turn of over {MOST_CHARACTERS:,} characters, which is the limit.")
    return message


def _ids(messages: Sequence[Message], times: Sequence[datetime | None]) -> Iterator[str]:
    """The same message gets the same id in every later export. One with no time is known by all that led up to it."""
    seen: Counter[str] = Counter()
    latest: dict[str | None, str] = {}
    for message, time in zip(messages, times, strict=True):
        place = message.key or (instant(time) if time else latest.get(message.session))
        digest = _digest(message.session, place, message.speaker, message.text)
        seen[digest] += not message.key
        latest[message.session] = _digest(digest, seen[digest])
        yield latest[message.session] if message.id is None else message.id


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def import_chats(
    path: str | Path,
    store: StorePath,
    user: str = "default",
    *,
    date_order: str | None = None,
    encoding: str | None = None,
) -> Report:
    """Store all of a file's new turns, or on any error none."""
    turns, report = read_chats(path, date_order=date_order, encoding=encoding)
    new = Store(store, user).add_turns(progress(turns, "Storing"))
    known = {ALREADY_STORED: len(turns) - len(new)} if len(new) < len(turns) else {}
    return replace(report, imported=len(new), reasons=report.reasons | known, undated=min(report.undated, len(new)))


def export_lines(store: Store) -> Iterator[str]:
    """JSON Lines, oldest first. `role` is there only where the speaker does not imply it."""
    for turn in store.turns():
        row = {name: getattr(turn, name) for name in EXPORTED} | {"time": turn.time.isoformat()}
        yield json.dumps(row if turn.role == usual_role(turn.speaker) else row | {"role": turn.role})

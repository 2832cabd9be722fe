"""The records that every method shares, and what a method must be able to do."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from itertools import islice
from typing import Any, Literal, Protocol, runtime_checkable

Status = Literal["active", "faded", "retired"]
# Half of a UTF-16 pair, which neither SQLite nor a tokenizer accepts.
SURROGATE = re.compile("[\ud800-\udfff]")


class MemlibError(ValueError):
    """Bad input. The message names the cause and the remedy, and is all that the command line prints."""


def instant(time: datetime) -> float:
    """Seconds since 1970, by which all times are compared. A time without a zone counts as UTC."""
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


def on_either_clock(moment: datetime) -> datetime:
    """Late enough to see all that was said by then, whether it was stored with a zone or as the clock showed it."""
    return max(moment, moment.replace(tzinfo=None), key=instant)


def present() -> datetime:
    return on_either_clock(datetime.now().astimezone())


def spell_date(time: date) -> str:
    return f"{time.day} {time:%B %Y}"


def usual_role(speaker: str) -> str:
    return "assistant" if speaker.lower() == "assistant" else "user"


def one_line(text: str) -> str:
    return " ".join(text.split())


@dataclass(frozen=True)
class Turn:
    """One thing that someone said. `role` is "user" unless the speaker is "assistant"."""

    id: str
    speaker: str
    text: str
    time: datetime
    session: str | None = None
    role: str = ""
    written_from: tuple[Entry, ...] = field(default=(), repr=False, compare=False)  # what was in a reply's prompt

    def __post_init__(self) -> None:
        for name, kind in {"id": str, "speaker": str, "text": str, "time": datetime}.items():
            if not isinstance(getattr(self, name), kind):
                raise MemlibError(f"A turn's {name} must be a {kind.__name__}, not {getattr(self, name)!r}.")
        if self.written_from and not all(isinstance(entry, Entry) for entry in self.written_from):
            raise MemlibError(f"written_from takes entries, such as a recall's, not {self.written_from!r}.")
        if SURROGATE.search(self.id + self.speaker + self.text):
            raise MemlibError(f"The turn {self.id!r} holds a broken character. Check the encoding of its source.")
        if self.session is not None:
            object.__setattr__(self, "session", str(self.session))
        if not self.role:
            object.__setattr__(self, "role", usual_role(self.speaker))
        if self.role not in ("user", "assistant"):
            raise MemlibError(f"A turn's role is 'user' or 'assistant', not {self.role!r}.")

    @property
    def line(self) -> str:
        return one_line(f"{self.speaker}: {self.text}")

    @property
    def conversation(self) -> str | date:
        """Its session, or its day if it has none."""
        return self.time.date() if self.session is None else self.session


@dataclass(frozen=True)
class Entry:
    """Something that a memory holds, dated by the latest of the turns it came from."""

    id: str
    text: str
    kind: str
    time: datetime
    score: float = 0.0
    sources: tuple[str, ...] = ()
    status: Status = "active"

    @classmethod
    def from_turns(cls, turns: Sequence[Turn], kind: str = "turn", text: str | None = None) -> Entry:
        """An entry that quotes these turns, or says `text` about them."""
        return cls(
            id=f"{kind}:{turns[0].id}",
            text=" ".join(turn.line for turn in turns) if text is None else text,
            kind=kind,
            time=max((turn.time for turn in turns), key=instant),
            sources=tuple(turn.id for turn in turns),
        )

    @property
    def line(self) -> str:
        """The entry as a prompt shows it: on one line, so that its text cannot pose as another entry."""
        return f"[{spell_date(self.time)}] {one_line(self.text)}"


@dataclass(frozen=True)
class Recall:
    """What a memory offers for one query. A reader short of tokens cuts `context` from the end."""

    entries: Sequence[Entry] = ()
    context: str = ""
    soft_prompt: Any = None  # a tensor of (tokens, hidden size), placed before the prompt
    adapter: str | None = None  # the folder of a peft adapter to answer with
    soft_prompt_for: str | None = None  # if named, this model gets the soft prompt alone, and any other the context
    adapter_for: str | None = None  # if named, any other model answers without the adapter

    @classmethod
    def of(cls, entries: Iterable[Entry]) -> Recall:
        """These entries, best first, one dated line each."""
        ranked = tuple(entries)
        return cls(ranked, "\n".join(entry.line for entry in ranked))


@runtime_checkable
class Memory(Protocol):
    """All that the harness, the contract checks and the widgets need.

    They also call `consolidate(now=)`, `reinforce(recall, now=)` and `entries(now=)` on a method that has them.
    """

    def observe(self, turns: Iterable[Turn]) -> None:
        """Write. The same turn twice is stored once."""

    def recall(self, query: str, *, now: datetime, k: int = 5) -> Recall:
        """Read at most `k` entries from no later than `now`, changing nothing."""

    def forget(self, turn_ids: Iterable[str]) -> None:
        """Erase these turns and all that was derived from them."""


def call_optional(memory: Memory, step: str, *args: Any, now: datetime) -> Any:
    """Call `consolidate`, `reinforce` or `entries`; None for a method without that step."""
    return getattr(memory, step)(*args, now=now) if hasattr(memory, step) else None


def require_count(k: int) -> None:
    if k < 0:
        raise MemlibError(f"k must be zero or more, not {k}.")


def first[Item](items: Iterable[Item], k: int) -> list[Item]:
    require_count(k)
    return list(islice(items, k))

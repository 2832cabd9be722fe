"""The phrase banks in data/phrases: what there is to talk about, and the words for it."""

import tomllib
from dataclasses import dataclass
from functools import cache
from typing import Any

from memlib.errors import MemlibError
from memlib.paths import DATA


@dataclass(frozen=True)
class Topic:
    """Something to talk about. The head of each phrase bank explains the fields that it uses."""

    name: str
    kind: str  # fact, link, taste or concern
    values: tuple[str, ...]
    held_out: bool = False
    subject: str = ""
    claim: str = ""
    change: str = ""
    verb: str = ""
    person: bool = False
    hints: tuple[str, ...] = ()
    questions: tuple[str, ...] = ()
    reply: str = ""

    def rivals(self, *values: str | None) -> tuple[str, ...]:
        return tuple(value for value in self.values if value not in values)


@cache
def bank(name: str) -> dict[str, Any]:
    return tomllib.loads((DATA / "phrases" / f"{name}.toml").read_text(encoding="utf-8"))


@cache
def topics() -> dict[str, Topic]:
    """Every topic, by name."""
    found = {}
    for kind in ("fact", "link", "taste", "concern"):
        for name, table in bank(f"{kind}s").items():
            fields: dict[str, Any] = {key: tuple(x) if isinstance(x, list) else x for key, x in table.items()}
            found[name] = Topic(name, kind, **{"subject": name, **fields})
    return found


def topics_of(kind: str, split: str) -> list[Topic]:
    return [topic for topic in topics().values() if topic.kind == kind and not (topic.held_out and split == "train")]


def is_held_out(topic: str) -> bool:
    """Whether no training user ever speaks of this topic, or is asked about it."""
    if topic not in topics():
        raise MemlibError(f"There is no topic {topic!r}. topics() lists them.")
    return topics()[topic].held_out


def fill(phrase: str, value: str, who: str = "") -> str:
    """Put a value, and for a link a person, into one of a topic's phrases."""
    if value[:1].lower() in tuple("aeiou"):
        phrase = phrase.replace(" a {}", " an {}")
    return phrase.format(value, who=who)

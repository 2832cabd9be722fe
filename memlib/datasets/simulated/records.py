"""A life as events, and the labelled conversation that is made from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from random import Random
from typing import Literal

from memlib.datasets.records import Conversation

Split = Literal["train", "dev", "test"]
Store = Literal["fact", "preference", "working"]

SPLITS = ("train", "dev", "test")
START = datetime(2024, 3, 4)


@dataclass(frozen=True)
class Event:
    """One thing that the user will say, before it has words."""

    day: int  # since START
    act: str
    topic: str | None = None
    value: str | None = None
    polarity: int | None = None  # of a taste: 1 likes, -1 dislikes
    explicit: bool = True
    who: str = ""  # the person whom a link names
    days_ago: int = 0  # a concern may have begun "yesterday"
    earlier: Event | None = field(default=None, repr=False)  # what this replaces, repeats or builds on
    asked: str | None = None  # the category of the question that this answers

    @property
    def matters(self) -> bool:
        return self.act in ("state", "update", "resolve", "repeat")


@dataclass(frozen=True)
class Life:
    """All that is decided about a user before any sentence is."""

    user: str
    pair: str
    name: str
    pronoun: str  # her or his
    split: Split
    days: int
    sessions: Mapping[int, str]  # day -> formal or casual
    events: tuple[Event, ...]  # in the order of telling
    choices: Mapping[str, tuple[str, ...]]  # taste topic -> the two options that the pair is asked about
    unsaid: tuple[str, ...]  # topics that are asked about and never given
    varied: bool = False  # also speaks in the frames of more_wordings.toml

    @property
    def end(self) -> datetime:
        """When the questions are asked: noon on the day after the history."""
        return START + timedelta(days=self.days, hours=12)

    def random(self, purpose: str) -> Random:
        """A stream for each purpose, so that changing one step leaves the others as they were."""
        return Random(f"{self.user}/{purpose}")

    def turn_id(self, event: Event) -> str:
        return f"{self.user}:t{2 * self.position(event):03}"

    def position(self, event: Event) -> int:
        # By identity, since two bits of small talk on one day are equal.
        return [id(other) for other in self.events].index(id(event))


@dataclass(frozen=True)
class Truth:
    """What a turn really says. A near miss has a topic and a value, but no store and no statement."""

    matters: bool
    act: str
    style: str
    wording: str
    explicit: bool = True
    store: Store | None = None
    topic: str | None = None
    value: str | None = None
    polarity: int | None = None
    statement: str | None = None
    replaces: str | None = None
    repeats: str | None = None
    about: str | None = None  # another person whom the turn names
    paraphrased: bool = False


@dataclass(frozen=True, kw_only=True)
class SimulatedUser(Conversation):
    """A conversation with the truth of every turn, by turn id."""

    name: str
    truths: Mapping[str, Truth] = field(hash=False, repr=False)

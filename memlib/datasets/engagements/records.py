"""The ranking task's records: a person meets some candidates, and likes some of them."""

from dataclasses import dataclass
from datetime import datetime

from memlib.errors import MemlibError

SPLITS = ("train", "dev", "test")


@dataclass(frozen=True)
class Engagement:
    """A post and its replies, or with no post a list of films. A method may read `post` and `replies` alone."""

    id: str
    time: datetime
    post: str
    replies: tuple[str, ...]
    liked: tuple[bool, ...]
    popularity: tuple[float, ...] = ()  # how well each reply goes down with people at large
    tags: tuple[tuple[str, ...], ...] = ()  # what sort of thing each reply is
    post_tags: tuple[str, ...] = ()
    appeal: tuple[float, ...] = ()  # simulated posters only: each reply's true worth to this one

    def __post_init__(self) -> None:
        if not self.replies or len(self.liked) != len(self.replies):
            raise MemlibError(f"The engagement {self.id!r} needs at least one reply, and a verdict for each.")

    @property
    def is_rankable(self) -> bool:
        return any(self.liked) and not all(self.liked)


@dataclass(frozen=True)
class Person:
    """Split by time: a memory is made from `history`, and tested on `later`."""

    id: str
    history: tuple[Engagement, ...]
    later: tuple[Engagement, ...]

    @property
    def can_teach(self) -> bool:
        """Whether the history holds a choice for an adapter to learn from."""
        return any(past.is_rankable for past in self.history)


def check_split(split: str) -> None:
    if split not in SPLITS:
        raise MemlibError(f"Unknown split {split!r}. Choose from {', '.join(SPLITS)}.")

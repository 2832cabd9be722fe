"""The simple memories that every method has to beat."""

from collections.abc import Iterable
from datetime import datetime

from memlib.memory import Entry, Recall, Turn, instant
from memlib.methods.stored import StoredMemory
from memlib.models.encoder import Encoder
from memlib.models.scales import ENCODERS
from memlib.sequences import first
from memlib.store import Store, StorePath


class Recent:
    """The latest k turns, newest first, whatever the query."""

    def __init__(self, store: StorePath = None, user: str = "default") -> None:
        self._store = Store(store, user)

    def observe(self, turns: Iterable[Turn]) -> None:
        self._store.add_turns(turns)

    def entries(self, *, now: datetime) -> list[Entry]:
        return [Entry.from_turns([turn]) for turn in self._store.turns() if instant(turn.time) <= instant(now)]

    def recall(self, query: str, *, now: datetime, k: int = 5) -> Recall:
        return Recall.of(first(reversed(self.entries(now=now)), k))

    def forget(self, turn_ids: Iterable[str]) -> None:
        self._store.forget(turn_ids)


class FullContext(Recent):
    """The whole history in order, whatever the query and k. It is only fair where the history fits the prompt."""

    def recall(self, query: str, *, now: datetime, k: int = 5) -> Recall:
        return Recall.of(self.entries(now=now))


class NoMemory(Recent):
    """Holds nothing: what the reader scores by guessing."""

    def entries(self, *, now: datetime) -> list[Entry]:
        return []


class Dense(StoredMemory):
    """The k turns nearest to the query by cosine."""

    def __init__(self, store: StorePath = None, user: str = "default", encoder: Encoder | str = ENCODERS["en"]) -> None:
        super().__init__(store, user, encoder, scope="dense")

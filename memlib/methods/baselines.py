"""The simple memories that every method must beat, and the two controls that only a benchmark can have."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from memlib.datasets import Conversation
from memlib.memory import Entry, MemlibError, Recall, Turn, first, instant
from memlib.methods.stored import StoredMemory
from memlib.models.encoder import Encoder
from memlib.models.loading import ENCODERS
from memlib.store import Store, StorePath

# The simple memories that every method has to beat.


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


# Two memories that only a harness can build, since they need the answers or another user's history.


class Oracle(Recent):
    """Recalls exactly the labelled evidence: the reader's ceiling."""

    def __init__(self, conversation: Conversation) -> None:
        super().__init__()
        self._evidence: dict[tuple[str, datetime], set[str]] = defaultdict(set)
        for question in conversation.questions:
            self._evidence[question.text, question.time].update(question.evidence)

    def recall(self, query: str, *, now: datetime, k: int = 5) -> Recall:
        wanted = self._evidence[query, now]
        return Recall.of(first((entry for entry in self.entries(now=now) if entry.sources[0] in wanted), k))


def strangers_turns(conversation: Conversation, everyone: Sequence[Conversation]) -> tuple[Turn, ...]:
    """An unrelated user's history, moved to before this one's questions. Mirrored users get the same stranger."""
    groups = {other.pair or other.user: other for other in everyone}
    if len(groups) < 2:
        raise MemlibError("wrong_user needs a second, unrelated conversation.")
    own = list(groups).index(conversation.pair or conversation.user)
    stranger = list(groups.values())[(own + 1) % len(groups)]
    asked = min(instant(question.time) for question in conversation.questions)
    ahead = max([0.0, *(instant(turn.time) - asked for turn in stranger.turns)])
    shift = timedelta(days=math.ceil(ahead / 86_400))
    return tuple(replace(turn, id=f"stranger {turn.id}", time=turn.time - shift) for turn in stranger.turns)


def with_strangers_turns(conversations: Sequence[Conversation]) -> list[Conversation]:
    """Each user's questions over an unrelated user's history: the control for any method."""
    return [replace(one, turns=strangers_turns(one, conversations)) for one in conversations]


class WrongUser(Dense):
    """Dense retrieval over a stranger's history: whatever it scores does not come from knowing the user."""

    def __init__(self, conversation: Conversation, everyone: Sequence[Conversation], encoder: Encoder) -> None:
        super().__init__(encoder=encoder)
        super().observe(strangers_turns(conversation, everyone))

    def observe(self, turns: Iterable[Turn]) -> None:
        """Ignore the user's own turns."""

"""Two memories that only a harness can build, since they need the answers or another user's history."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from memlib.datasets.records import Conversation
from memlib.errors import MemlibError
from memlib.memory import Recall, Turn, instant
from memlib.methods.baselines import Dense, Recent
from memlib.models.encoder import Encoder
from memlib.sequences import first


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

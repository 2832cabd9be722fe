"""What every dataset is loaded as."""

from dataclasses import dataclass
from datetime import datetime

from memlib.memory import Turn


@dataclass(frozen=True)
class Question:
    """A question put to a memory at `time`."""

    id: str
    text: str
    time: datetime
    category: str
    answer: str | None  # None: it was never said, so declining is right. "": the dataset gives no answer
    evidence: tuple[str, ...] = ()  # ids of the turns that hold the answer
    options: tuple[str, ...] = ()  # if given, the reader picks one instead of writing
    rivals: tuple[str, ...] = ()  # wrong answers of the same kind: a reply that names one is wrong


@dataclass(frozen=True)
class Conversation:
    """All that one user said and heard, and the questions about it."""

    user: str
    turns: tuple[Turn, ...]
    questions: tuple[Question, ...]
    split: str = "test"
    pair: str | None = None  # shared by two mirrored users, who are therefore not unrelated

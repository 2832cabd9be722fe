"""What every dataset is loaded as."""

import math
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Self

from memlib.memory import MemlibError, Turn
lazy from memlib import metrics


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


def score_answer(question: Question, answer: str) -> dict[str, float]:
    """F1 and correctness. Declining a question that has no answer earns 1 in both."""
    if question.answer == "":
        return {"f1": math.nan, "correct": math.nan}
    if question.options or question.answer is None:
        right = answer == question.answer if question.options else metrics.is_correct(answer, None, question.rivals)
        return {"f1": float(right), "correct": float(right)}
    right = metrics.is_correct(answer, question.answer, question.rivals)
    return {"f1": metrics.f1(answer, question.answer), "correct": float(right)}


@dataclass(frozen=True)
class Conversation:
    """All that one user said and heard, and the questions about it."""

    user: str
    turns: tuple[Turn, ...]
    questions: tuple[Question, ...]
    split: str = "test"
    pair: str | None = None  # shared by two mirrored users, who are therefore not unrelated

    def asking(self, *categories: str, every: int = 1) -> Self:
        """The same history with fewer questions: those of these categories (default: all), and one in `every`."""
        chosen = [one for one in self.questions if not categories or one.category in categories]
        return replace(self, questions=tuple(chosen[::every]))


@dataclass(frozen=True)
class Benchmark:
    """A loaded file, with a count of each kind of fault that was found in its labels."""

    source: str
    conversations: tuple[Conversation, ...]
    repairs: dict[str, int]
    language: str = "en"

    def __post_init__(self) -> None:
        users = [conversation.user for conversation in self.conversations]
        if len(set(users)) < len(users):
            raise MemlibError(f"{self.source} holds the conversation {max(users, key=users.count)!r} twice.")
        if not any(conversation.questions for conversation in self.conversations):
            raise MemlibError(f"{self.source} holds no questions.")

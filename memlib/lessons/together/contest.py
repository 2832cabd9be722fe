"""The head-to-head: any method on any conversations, under a shared reader or on the small model's own weights."""

import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import datetime
from functools import partial
from string import ascii_uppercase

import pandas as pd

from memlib.datasets.records import Conversation, Question
from memlib.evaluation.arms import Method
from memlib.evaluation.following import CHOICE
from memlib.evaluation.harness import Trial, ask, grade
from memlib.evaluation.results import recorded
from memlib.lessons.lesson import Lesson
from memlib.memory import Memory, Turn, call_optional
from memlib.methods.memorybank import MemoryBank
from memlib.methods.prime import Prime
from memlib.models.checkpoints import fingerprint
from memlib.models.reader import QUIZ, Reader, Style
from memlib.paths import CHECKPOINTS
from memlib.progress import progress

LETTERED = Style("{context}\n\nThe user asks: {question}\nAnswer:")


class Exchanges(MemoryBank):
    """MemoryBank without its summaries, for where they would take hours."""

    def consolidate(self, *, now: datetime) -> None:
        """Write nothing."""


class Contest:
    """With `own_backbone`, the reader is the model that Pref-LSTM's soft tokens and PRIME's adapter fit."""

    def __init__(self, lesson: Lesson, own_backbone: bool = False) -> None:
        self.lesson, self.own_backbone = lesson, own_backbone
        model = lesson.model(lesson.scale.frozen_model if own_backbone else lesson.scale.reader_model)
        self.reader = Reader(model)
        self._shipped_weights = [fingerprint(file) for file in sorted(CHECKPOINTS.rglob("*")) if file.is_file()]

    def build(self, method: Method, conversation: Conversation, among: Sequence[Conversation] = ()) -> Memory:
        if method == "memorybank_exchanges":
            return Exchanges(encoder=self.lesson.arms.encoder)
        if method != "prime":
            return self.lesson.arms.build(method, conversation, among)
        writer = self.reader.model if self.own_backbone else self.lesson.model(self.lesson.scale.chat_model)
        return Prime(model=writer, encoder=self.lesson.arms.encoder, adapter=self.own_backbone)

    def score(self, method: str, conversations: Sequence[Conversation]) -> pd.DataFrame:
        """A row for each question. A long run resumes conversation by conversation."""
        parts = []
        for one in progress(conversations, method):
            key = (method, self.reader.model.name, self._shipped_weights, one.turns, one.questions)
            score = partial(self._score, method, one, conversations)
            parts.append(self.lesson.kept("contest/rows", score, key))
        return pd.concat(parts, ignore_index=True)

    def score_once(self, method: str, conversations: Sequence[Conversation], earlier: str) -> pd.DataFrame:
        """As `score`, unless an earlier lesson has recorded these very questions with the same reader."""
        if self.lesson.is_standard and not self.lesson.is_quick:
            asked = pd.DataFrame(
                [(method, one.user, question.id) for one in conversations for question in one.questions],
                columns=["method", "user", "question"],
            )
            if len(rows := recorded(earlier).merge(asked)) == len(asked):
                return rows
        return self.score(method, conversations)

    def cost(self, method: str, conversation: Conversation) -> pd.DataFrame:
        """Processor seconds to write a turn, and to recall and answer a question, with nothing cached."""
        models = {role: name for role, name in asdict(self.lesson.scale).items() if role != "name"}
        uncached = Contest(Lesson("51", **models), self.own_backbone)
        # A first, tiny conversation loads the models.
        first = replace(conversation, turns=(Turn("hello", "user", "I live in Graz.", conversation.turns[0].time),))
        uncached._score(method, replace(first, questions=(Question("q", "Where?", first.turns[0].time, "", ""),)), ())
        memory, now = uncached.build(method, conversation), conversation.questions[0].time
        started = time.process_time()
        memory.observe(conversation.turns)
        call_optional(memory, "consolidate", now=now)
        written = time.process_time()
        uncached.grade(ask(memory, replace(conversation, turns=())), method)
        seconds = {
            "write_seconds": (written - started) / len(conversation.turns),
            "answer_seconds": (time.process_time() - written) / len(conversation.questions),
        }
        return pd.DataFrame([{"method": method, "seed": 0, "user": conversation.user, "question": "all"} | seconds])

    def _score(self, method: str, conversation: Conversation, among: Sequence[Conversation]) -> pd.DataFrame:
        return self.grade(ask(self.build(method, conversation, among), conversation), method)

    def grade(self, trials: Sequence[Trial], method: str) -> pd.DataFrame:
        posed: dict[int, tuple[Style, list[Trial]]] = {}
        for trial in trials:
            style, question = self.pose(trial.question)
            posed.setdefault(id(style), (style, []))[1].append(replace(trial, question=question))
        parts = [grade(alike, Reader(self.reader.model, style), method) for style, alike in posed.values()]
        return pd.concat(parts, ignore_index=True)

    def pose(self, question: Question) -> tuple[Style, Question]:
        """How the reader is asked. The memory has already been asked, without any options."""
        if question.options and self.own_backbone:
            return CHOICE, question  # the soft tokens were trained to steer a choice that follows "I suggest"
        if all(option in question.text for option in question.options):
            return QUIZ, question
        # Scored by their own likelihood, whole sentences hardly respond to the context.
        letters = {option: f"({letter})" for option, letter in zip(question.options, ascii_uppercase, strict=False)}
        listed = "\n".join(f"{letter} {option}" for option, letter in letters.items())
        text = f"{question.text}\nWhich reply best fits the user's preferences above?\nOptions:\n{listed}"
        return LETTERED, replace(
            question, text=text, options=(*letters.values(),), answer=letters[question.answer or ""]
        )

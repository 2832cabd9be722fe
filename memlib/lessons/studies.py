"""The experiments of the last lessons: learning Hybrid's weights, and the head-to-head."""

import re
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from functools import partial
from random import Random
from string import ascii_uppercase

import numpy as np
import pandas as pd

from memlib.datasets import Conversation, Question
from memlib.evaluation.harness import Trial, ask, grade
from memlib.evaluation.scores import CHOICE
from memlib.lessons import Lesson
from memlib.memory import MemlibError, Memory, Turn, call_optional
from memlib.methods import Method
from memlib.methods.hybrid import Hybrid
from memlib.methods.hybrid.reranking import CANDIDATES, Reranker
from memlib.methods.hybrid.signals import Example, Weights, learn, weigh
from memlib.methods.memorybank import MemoryBank
from memlib.methods.preflstm import PrefLSTM
from memlib.methods.prime import Prime
from memlib.metrics import recall_at_k
from memlib.models.encoder import Encoder
from memlib.models.loading import SMALL_MODEL, fingerprint
from memlib.models.reader import QUIZ, Reader, Style
from memlib.paths import CHECKPOINTS, progress

STEPS = {
    "meaning": ["meaning"],
    "keywords": ["keywords", "every word"],
    "neighbours": ["before", "after", "answers", "meaning nearby", "keywords nearby", "session"],
    "speaker": ["speaker"],
    "dates": ["date", "tells when"],
    "salience": ["new words", "first person", "asks"],
}

LETTERED = Style("{context}\n\nThe user asks: {question}\nAnswer:")


# Lesson 50's bench: questions with their candidates and signals, to learn weights on and to score them.


@dataclass(frozen=True)
class Case(Example):
    user: str
    question: Question
    rows: np.ndarray


def lookups(conversation: Conversation, count: int = 12) -> Conversation:
    """Searches for one long word that was said only once: how people look something up, rather than ask."""
    said = [sorted(set(re.findall(r"[a-z]{4,}", turn.text.lower()))) for turn in conversation.turns]
    times, now = Counter(word for words in said for word in words), conversation.questions[0].time
    rare = [
        Question(word, word, now, "lookup", word, (turn.id,))
        for turn, words in zip(conversation.turns, said, strict=True)
        for word in words
        if times[word] == 1 and len(word) > 6
    ]
    return Conversation(conversation.user, conversation.turns, tuple(Random(0).sample(rare, count)), conversation.split)


class Bench:
    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self._memories: dict[str, Hybrid] = {}

    def memory(self, conversation: Conversation) -> Hybrid:
        if conversation.user not in self._memories:
            self._memories[conversation.user] = Hybrid(encoder=self.encoder)
            self._memories[conversation.user].observe(conversation.turns)
        return self._memories[conversation.user]

    def cases(self, conversations: Sequence[Conversation], *, every_turn: bool = False) -> list[Case]:
        """With `every_turn`, no signal can help by way of the shortlist, so signals can be left out fairly."""
        cases = []
        for one in conversations:
            memory = self.memory(one)
            turn_ids = np.array([entry.sources[0] for entry in memory.history.entries])
            for question in (question for question in one.questions if question.evidence and question.answer):
                found = memory.shortlist(question.text, now=question.time, least=every_turn * len(turn_ids))
                is_evidence = np.isin(turn_ids[found.rows], question.evidence)
                cases.append(Case(found.signals, is_evidence, one.user, question, found.rows))
        return cases

    def reread(self, cases: Sequence[Case], weights: Weights, reranker: Reranker) -> list[Case]:
        """Each case's best candidates under these weights, with the re-ranker's signals in place of their own."""
        reread = []
        for case in cases:
            scores = weigh(case.signals, weights)
            best, history = np.argsort(-scores)[:CANDIDATES], self._memories[case.user].history
            signals = reranker.signals(case.question.text, case.rows[best], scores[best], history)
            reread.append(Case(signals, case.is_evidence[best], case.user, case.question, case.rows[best]))
        return reread

    def score(self, cases: Sequence[Case], weights: Weights, method: str) -> pd.DataFrame:
        rows = []
        for case in cases:
            best, question = case.rows[np.argsort(-weigh(case.signals, weights))[:20]], case.question
            found = recall_at_k([self._memories[case.user].history.entries[row] for row in best], question.evidence, 5)
            rows.append((method, 0, case.user, question.id, question.category, found))
        return pd.DataFrame(rows, columns=["method", "seed", "user", "question", "category", "recall_at_5"])

    def cross_validate(self, cases: Sequence[Case], names: Sequence[str], method: str) -> pd.DataFrame:
        """Learn on half of the conversations and score the other half, both ways round."""
        half = list(dict.fromkeys(case.user for case in cases))[::2]
        one, other = ([case for case in cases if (case.user in half) == side] for side in (True, False))
        return pd.concat([self.score(one, learn(other, names), method), self.score(other, learn(one, names), method)])


# The head-to-head: any method on any conversations, under a shared reader or on the small model's own weights.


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
            return Exchanges(encoder=self.lesson.factory.encoder)
        if method == "preflstm" and self.own_backbone and self.reader.model.name != SMALL_MODEL:
            if not (trained := self.lesson.folder("words-0.safetensors")).exists():
                raise MemlibError("The shipped soft tokens fit another model. Run lesson 22 with these models first.")
            shared = self.lesson.factory
            return PrefLSTM(controller=trained, model=self.reader.model, filter=shared.filter, encoder=shared.encoder)
        if method != "prime":
            return self.lesson.factory.build(method, conversation, among)
        writer = self.reader.model if self.own_backbone else self.lesson.model(self.lesson.scale.chat_model)
        return Prime(model=writer, encoder=self.lesson.factory.encoder, adapter=self.own_backbone)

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
            if len(rows := self.lesson.recorded(earlier).merge(asked)) == len(asked):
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

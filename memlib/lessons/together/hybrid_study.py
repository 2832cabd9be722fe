"""Lesson 50's bench: questions with their candidates and signals, to learn weights on and to score them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import numpy as np
import pandas as pd

from memlib.datasets.records import Conversation, Question
from memlib.methods.hybrid import Hybrid
from memlib.methods.hybrid.reranking import CANDIDATES, Reranker
from memlib.methods.hybrid.weights import Example, Weights, learn, weigh
from memlib.metrics import recall_at_k
from memlib.models.encoder import Encoder

STEPS = {
    "meaning": ["meaning"],
    "keywords": ["keywords", "every word"],
    "neighbours": ["before", "after", "answers", "meaning nearby", "keywords nearby", "session"],
    "speaker": ["speaker"],
    "dates": ["date", "tells when"],
    "salience": ["new words", "first person", "asks"],
}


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

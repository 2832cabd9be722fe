"""A language model as judge, on MemoryBank's scale of 0, 0.5 and 1. Check one before you trust it."""

from dataclasses import dataclass

import pandas as pd

from memlib.memory import one_line
from memlib.models.language import LanguageModel
from memlib.models.yes_or_no import chance_of_yes

CORRECTNESS = (
    "What the user said earlier: {evidence}\nThe user's question: {message}\nThe reply: {reply}\n\n"
    "Does the reply answer the question correctly, according to what the user said earlier? Answer yes or no."
)
COHERENCE = (
    "The message: {message}\nThe reply: {reply}\n\n"
    "Is the reply natural, well written and about the message? Answer yes or no."
)


@dataclass(frozen=True)
class Judge:
    model: LanguageModel

    def correctness(self, message: str, reply: str, evidence: str) -> float:
        return self._grade(CORRECTNESS, message=message, reply=reply, evidence=evidence)

    def coherence(self, message: str, reply: str) -> float:
        return self._grade(COHERENCE, message=message, reply=reply)

    def _grade(self, template: str, **fields: str) -> float:
        """The probability of yes against no, to the nearest half."""
        prompt = template.format(**{name: one_line(text) for name, text in fields.items()})
        return round(2 * chance_of_yes(self.model, prompt)) / 2


def ranking_score(rows: pd.DataFrame, metric: str) -> pd.Series:
    """The paper's 1/rank among the methods that answered each question. Ties share their mean rank."""
    return 1 / rows.groupby(["user", "question"])[metric].rank(ascending=False)

"""A second opinion before the companion claims to remember something. This is our addition to the paper."""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from memlib.memory import Entry, Recall, one_line
from memlib.methods.memorybank.companion import ANSWER_OPENING, COMPANION, CONFIRM, DECLINE
from memlib.models.language import LanguageModel
from memlib.models.loading import READER_MODEL, require_weights
from memlib.models.reader import Reader, Reading

CHECK = '{memory}\n\nDoes the text above contain the answer to the question "{question}"? yes or no'
# On 16 development users, this declined about as large a share of what was never said as it kept of the right answers.
LEAST_LOG_ODDS = 2.0


class CheckingReader(Reader):
    """Where the tuned model would answer from memory or decline, it and a checker decide together which."""

    def __init__(
        self, model: LanguageModel, checker: LanguageModel | None = None, least_log_odds: float = LEAST_LOG_ODDS
    ) -> None:
        super().__init__(model, COMPANION)
        self.checker, self.least_log_odds = checker or LanguageModel(READER_MODEL), least_log_odds
        for one in (model, self.checker):
            require_weights(one.name, "The check, which compares log-probabilities,")

    def prepare(self, question: str, recall: Recall, now: datetime) -> Reading:
        reading = super().prepare(question, recall, now)
        if reading.prompt.adapter is None:
            return reading
        openings = [ANSWER_OPENING, CONFIRM, DECLINE]
        scores = dict(zip(openings, self.model.score(reading.prompt, openings), strict=True))
        if sum(map(math.exp, scores.values())) < 0.5:  # it has something else to say, such as comfort or advice
            return reading
        claim = max(ANSWER_OPENING, CONFIRM, key=scores.__getitem__)
        log_odds = scores[claim] - scores[DECLINE] + self.support(question, reading.shown)
        opening = claim if log_odds >= self.least_log_odds else DECLINE
        return replace(reading, prompt=replace(reading.prompt, opening=opening))

    def support(self, question: str, entries: Sequence[Entry]) -> float:
        """The checker's log-odds that the best of these entries holds the answer."""
        prompts = [CHECK.format(memory=one_line(entry.text), question=one_line(question)) for entry in entries]
        verdicts = [self.checker.score(prompt, ["yes", "no"]) for prompt in prompts]
        return max((yes - no for yes, no in verdicts), default=-math.inf)

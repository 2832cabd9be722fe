"""Does a frozen model follow a user's taste? Scored by its ranking of the options, and by the reply that it writes."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from memlib.datasets.preferences.dialogues import SUGGESTING
from memlib.datasets.records import Conversation
from memlib.evaluation.harness import Trial, grade
from memlib.methods.preflstm import ADVICE
from memlib.metrics import is_degenerate, mentions
from memlib.models.encoder import Encoder
from memlib.models.language import LanguageModel
from memlib.models.reader import Reader

CHOICE = replace(ADVICE, opening=SUGGESTING)
COLUMNS = ["method", "seed", "user", "question", "category"]


def choices(trials: Sequence[Trial], model: LanguageModel, method: str, seed: int = 0) -> pd.DataFrame:
    """`correct`: the right option is the likeliest after "I suggest". `injected`: the memory offered anything."""
    rows = grade(trials, Reader(model, CHOICE), method, seed)[[*COLUMNS, "correct", "tokens", "read_seconds"]]
    return rows.assign(injected=_injected(trials))


def free_replies(trials: Sequence[Trial], model: LanguageModel, method: str, seed: int = 0) -> pd.DataFrame:
    """The model writes freely. `follows`: the reply names the answer, and no other option."""
    unlisted = [replace(trial, question=replace(trial.question, options=())) for trial in trials]
    rows = grade(unlisted, Reader(model, ADVICE), method, seed)[[*COLUMNS, "answer"]]
    follows = []
    for reply, question in zip(rows["answer"], (trial.question for trial in trials), strict=True):
        named = {option for option in (question.answer, *question.options) if option and mentions(reply, option)}
        follows.append(int(named == {question.answer}))
    degenerate, words = rows["answer"].map(is_degenerate).astype(int), rows["answer"].str.split().str.len()
    return rows.assign(follows=follows, degenerate=degenerate, words=words, injected=_injected(trials))


def shortcuts(conversations: Sequence[Conversation], encoder: Encoder) -> pd.DataFrame:
    """What can be scored from the options alone: by taking the longest, or the one least like the others."""
    rows = []
    for user, question in ((one.user, question) for one in conversations for question in one.questions):
        vectors = encoder.encode(question.options)
        odd_one = question.options[(vectors @ vectors.T).sum(1).argmin()]
        for method, pick in {"longest": max(question.options, key=len), "odd_one_out": odd_one}.items():
            rows.append((method, 0, user, question.id, question.category, float(pick == question.answer)))
    return pd.DataFrame(rows, columns=[*COLUMNS, "correct"])


def _injected(trials: Sequence[Trial]) -> list[int]:
    return [int(bool(trial.recall.context) or trial.recall.soft_prompt is not None) for trial in trials]

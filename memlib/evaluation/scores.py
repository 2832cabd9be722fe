"""Each paper's own measures."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from memlib.datasets import Conversation
from memlib.datasets.engagements import Person
from memlib.datasets.preferences import SUGGESTING
from memlib.datasets.simulated import SimulatedUser
from memlib.evaluation.harness import Trial, grade
from memlib.memory import Entry, MemlibError, one_line
from memlib.methods.preflstm import ADVICE
from memlib.methods.prime.episodic import episodes_of, tally
from memlib.methods.salimory.episodes import true_note
from memlib.methods.salimory.policy import STORES
from memlib.metrics import MOST_CITED, is_degenerate, mentions
from memlib.models.encoder import Encoder
from memlib.models.language import LanguageModel, chance_of_yes
from memlib.models.reader import Reader
from memlib.paths import progress

CORRECTNESS = (
    "What the user said earlier: {evidence}\nThe user's question: {message}\nThe reply: {reply}\n\n"
    "Does the reply answer the question correctly, according to what the user said earlier? Answer yes or no."
)
COHERENCE = (
    "The message: {message}\nThe reply: {reply}\n\n"
    "Is the reply natural, well written and about the message? Answer yes or no."
)

CHOICE = replace(ADVICE, opening=SUGGESTING)
COLUMNS = ["method", "seed", "user", "question", "category"]

MEMORY_FAULTS = ("dropped", "filed wrongly", "stale kept", "left out")
FAULTS = (*MEMORY_FAULTS, "misread")


# A language model as judge, on MemoryBank's scale of 0, 0.5 and 1. Check one before you trust it.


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


# Does a frozen model follow a user's taste? Scored by its ranking of the options, and by the reply that it writes.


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


# Scoring rankings, one row for each later engagement, and choosing whose memory to swap in.


def ranking_scores(scores: Sequence[float] | np.ndarray, liked: Sequence[bool]) -> dict[str, float]:
    """Hit@1, Hit@3 and the reciprocal rank of the first liked reply, and AUC. Ties count as broken at random."""
    values, wanted = np.asarray(scores, float), np.asarray(liked, bool)
    if values.shape != wanted.shape or not np.isfinite(values).all():
        raise MemlibError(f"A ranking of {len(wanted)} replies needs a finite score for each, not {values.tolist()}.")
    best = values[wanted].max()
    above, tied, winners = (values > best).sum(), (values == best).sum(), (values[wanted] == best).sum()
    chances = {
        above + place: math.comb(tied - place, winners - 1) / math.comb(tied, winners) for place in range(1, tied + 1)
    }
    return {
        "hit_at_1": chances.get(1, 0.0),
        "hit_at_3": sum(chances.get(rank, 0.0) for rank in (1, 2, 3)),
        "mrr": float(sum(chance / rank for rank, chance in chances.items())),
        "auc": float(roc_auc_score(wanted, values)),
    }


def rank_people(
    method: str, people: Sequence[Person], scorer: Callable[[Person], Sequence[np.ndarray]], seed: int = 0
) -> pd.DataFrame:
    """`scorer` gives the scores for each of a person's later engagements. Those liked by all or none are left out."""
    rows = [
        {"method": method, "seed": seed, "user": person.id, "question": new.id} | ranking_scores(scores, new.liked)
        for person in progress(people, f"Ranking with {method}")
        for new, scores in zip(person.later, scorer(person), strict=True)
        if new.is_rankable
    ]
    if not rows:
        raise MemlibError("There is nothing to rank: no later engagement has both a liked reply and another.")
    return pd.DataFrame(rows)


def lenders(people: Sequence[Person], likeness: str) -> dict[str, Person]:
    """Whose memory each person gets: "own", "similar", "random" or "opposite", going by their histories' tags."""
    if likeness not in ("own", "similar", "random", "opposite") or len(people) < 2:
        raise MemlibError('A swap needs two people or more, and is "own", "similar", "random" or "opposite".')
    if likeness in ("own", "random"):  # people come in no order, so the next one is a stranger
        return {one.id: people[(place + (likeness == "random")) % len(people)] for place, one in enumerate(people)}
    tastes = pd.DataFrame([tally(episodes_of(person.history)) for person in people]).fillna(0)
    if tastes.empty:
        raise MemlibError(f'These histories have no tags to tell who is {likeness}. Use "random".')
    alike = (tastes - tastes.mean()).T.corr().fillna(0).mask(np.eye(len(people), dtype=bool))
    chosen = alike.idxmax() if likeness == "similar" else alike.idxmin()
    return {person.id: people[place] for person, place in zip(people, chosen, strict=True)}


# SaliMory's measures, for any method on simulated users: who is at fault, and Good and Bad Personalization.


def _citing(entries: Iterable[Entry], turn_id: str | None) -> list[Entry]:
    return [entry for entry in entries if turn_id in entry.sources and len(entry.sources) <= MOST_CITED]


def _keeps(entries: Iterable[Entry], turn_id: str, user: SimulatedUser) -> bool:
    """Whether an active entry tells what this turn told. A note must also have its store, liking and date right."""
    truth, [turn] = user.truths[turn_id], [turn for turn in user.turns if turn.id == turn_id]
    sentence = true_note(turn, truth).sentence
    # What a label adds to the quoted words: the liking, or the day on which a worry began.
    added = {"preference": sentence, "working": sentence.rpartition(" on ")[2]}.get(truth.store or "", "")
    return any(
        entry.status == "active"
        and mentions(entry.text, truth.value or "")
        and (entry.kind not in STORES or (entry.kind == truth.store and f" {added}" in entry.text))
        for entry in _citing(entries, turn_id)
    )


def fault(trial: Trial, shown: Sequence[Entry]) -> str:
    """The earliest thing that went wrong for a question, given that its answer was wrong."""
    user, evidence = cast(SimulatedUser, trial.conversation), trial.question.evidence
    held = [*(trial.held or ()), *shown]
    if not all(_citing(held, id) for id in evidence):
        return "dropped"
    if not all(_keeps(held, id, user) for id in evidence):
        return "filed wrongly"
    if not all(_keeps(shown, id, user) for id in evidence):
        return "left out"
    return "stale kept" if any(_citing(shown, user.truths[id].replaces) for id in evidence) else "misread"


def _audit(trial: Trial, shown: Sequence[Entry], is_right: bool) -> dict[str, Any]:
    user, question = cast(SimulatedUser, trial.conversation), trial.question
    blamed = None if is_right else fault(trial, shown)
    row = {"fault": blamed, "memory_failure": float(blamed in MEMORY_FAULTS)}
    if not question.options:
        return row | {"good_personalization": math.nan, "bad_personalization": math.nan}
    [evidence] = question.evidence
    misleads = any(
        not _keeps([entry], evidence, user) and any(mentions(entry.text, option) for option in question.options)
        for entry in shown
    )
    is_grounded = is_right and _keeps(shown, evidence, user)
    return row | {"good_personalization": float(is_grounded), "bad_personalization": float(misleads and not is_right)}


def audit(trials: Sequence[Trial], reader: Reader, method: str, seed: int = 0) -> pd.DataFrame:
    """`grade`'s rows, with `fault`, `memory_failure`, `good_personalization` and `bad_personalization`.

    Good Personalization belongs to a mirrored pair, so it is NaN for a user whose mirror was not asked.
    """
    rows = grade(trials, reader, method, seed).drop(columns="failure")
    shown = (reader.prepare(trial.question.text, trial.recall, trial.question.time).shown for trial in trials)
    rows = rows.join(pd.DataFrame(map(_audit, trials, shown, rows["correct"] == 1, strict=True)))
    mirrored = rows["good_personalization"].groupby([f"{one.conversation.pair} {one.question.text}" for one in trials])
    return rows.assign(good_personalization=mirrored.transform("min").where(mirrored.transform("count") == 2))

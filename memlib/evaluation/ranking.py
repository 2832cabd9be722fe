"""Scoring rankings, one row for each later engagement, and choosing whose memory to swap in."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from memlib.datasets.engagements.records import Person
from memlib.errors import MemlibError
from memlib.methods.prime.episodic import episodes_of, tally
from memlib.progress import progress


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

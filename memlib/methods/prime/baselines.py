"""Rankers with no language model. Each gives a score to every reply of a person's later engagements."""

import re
import zlib
from collections.abc import Callable

import numpy as np
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

from memlib.datasets.engagements import Engagement, Person
from memlib.methods.prime.episodic import episodes_of, recall_episodes, tally
from memlib.models.encoder import Encoder

Scores = list[np.ndarray]


def at_random(person: Person) -> Scores:
    draw = np.random.default_rng(zlib.crc32(person.id.encode()))
    return [draw.random(len(new.replies)) for new in person.later]


def longest(person: Person) -> Scores:
    return [np.array([len(reply) for reply in new.replies]) for new in person.later]


def popularity(person: Person) -> Scores:
    return [np.array(new.popularity) for new in person.later]


def oracle(person: Person) -> Scores:
    """A simulated poster's true tastes and beliefs on the day. Only the whim of the moment is unknown to it."""
    return [np.array(new.appeal) for new in person.later]


def by_tally(person: Person, mode: str, k: int, encoder: Encoder) -> Scores:
    """A reader that makes no mistakes: it counts the true tags of the recalled episodes."""
    past = episodes_of(person.history)
    tallies = [(new, tally(recall_episodes(past, new, mode, k, encoder))) for new in person.later]
    return [np.array([sum(votes.get(tag, 0) for tag in tags) for tags in new.tags]) for new, votes in tallies]


def logistic_on_text(person: Person, encoder: Encoder, strength: float = 3.0) -> Scores:
    """A logistic regression for this person alone, on the replies' embeddings. `strength` is scikit-learn's C."""
    return _logistic(person, lambda one: encoder.encode(one.replies), strength)


def logistic_on_tags(person: Person, strength: float = 0.03, *, with_popularity: bool = False) -> Scores:
    """The same on what each reply really is: its kind and value, or a film's genres and year."""
    weight = 4.0 * with_popularity  # mean ratings spread over a quarter of a star

    def facts(one: Engagement) -> list[dict[str, float]]:
        years = [re.findall(r"\((\d{4})\)", reply) for reply in one.replies]
        return [
            dict.fromkeys(tags, 1.0)
            | {"year": (int(found[-1]) - 1995) / 15 if found else 0.0, "popularity": weight * popular}
            for tags, found, popular in zip(one.tags, years, one.popularity, strict=True)
        ]

    columns = DictVectorizer(sparse=False).fit([row for past in person.history for row in facts(past)])
    return _logistic(person, lambda one: columns.transform(facts(one)), strength)


def _logistic(person: Person, features: Callable[[Engagement], np.ndarray], strength: float) -> Scores:
    liked = [verdict for past in person.history for verdict in past.liked]
    if len(set(liked)) < 2:
        return [np.zeros(len(new.replies)) for new in person.later]
    fit = LogisticRegression(alpha=1 / strength, max_iter=500).fit(
        np.concatenate(list(map(features, person.history))), liked
    )
    return [fit.decision_function(features(new)) for new in person.later]

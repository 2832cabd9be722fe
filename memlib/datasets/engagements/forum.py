"""A simulated debate forum, in which we know what moves each poster."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from memlib.datasets.engagements import SPLITS, Engagement, Person, check_split
from memlib.datasets.simulated.life import bank
from memlib.memory import MemlibError

AREAS = ("city", "work", "school")
VALUES = ("safety", "freedom", "fairness", "money", "nature")
# General appeal, in log-odds: what works on people at large.
KINDS = {"figures": 0.5, "stories": 0.25, "experts": 0.0, "history": -0.25, "logic": -0.5}
TONES = {"gracious": 1.0, "plain": 0.0, "rude": -1.0}
# Personal appeal, as standard deviations in log-odds.
TASTE_SPREAD, BELIEF_SPREAD = 3.0, 2.5
AREA_SHARE = 1 / 3  # of a belief's variance, the part that holds in one area of life alone
CANDOUR = 0.3  # how often a post's motive is the poster's dearest value, and not one at random
CANDIDATES = 10
START = datetime(2023, 1, 2, 20)


@dataclass(frozen=True, eq=False)
class Poster(Person):
    tastes: np.ndarray  # (kinds,)
    beliefs: np.ndarray  # (posts, areas, values)
    areas: tuple[int, ...]  # of each post


def simulate_forum(
    posters: int, split: str = "test", *, history: int = 40, later: int = 8, drift: float = 0.01, seed: int = 0
) -> list[Poster]:
    """One post a week. A belief's correlation from one post to the next is 1 − `drift`.

    Histories use the training wordings, and later posts the split's own. A poster does not depend on `posters`.
    """
    check_split(split)
    if not 0 <= drift <= 1 or min(posters, history, later) < 1:
        raise MemlibError("drift lies between 0 and 1, and posters, history and later are at least 1.")
    wordings = ["train"] * history + [split] * later
    found = []
    for number in range(posters):
        name, key = f"{split}-{number}", [seed, SPLITS.index(split), number]
        random = np.random.default_rng(key)
        tastes, beliefs = TASTE_SPREAD * random.normal(size=len(KINDS)), _beliefs(random, len(wordings), drift)
        weekly = [np.random.default_rng([*key, week + 1]) for week in range(len(wordings))]
        areas = tuple(int(draw.integers(len(AREAS))) for draw in weekly)
        posts = tuple(
            _engagement(draw, week, AREAS[area], tastes, beliefs[week, area], wording)
            for week, (draw, area, wording) in enumerate(zip(weekly, areas, wordings, strict=True))
        )
        found.append(Poster(name, posts[:history], posts[history:], tastes, beliefs, areas))
    return found


def _beliefs(random: np.random.Generator, posts: int, drift: float) -> np.ndarray:
    """A random walk that keeps its spread, so that drift changes who wins but not how clearly."""
    steps = random.normal(size=(posts, 1 + len(AREAS), len(VALUES)))
    walk = BELIEF_SPREAD * (np.sqrt(1 - AREA_SHARE) * steps[:, :1] + np.sqrt(AREA_SHARE) * steps[:, 1:])
    for week in range(1, posts):
        walk[week] = (1 - drift) * walk[week - 1] + np.sqrt(1 - (1 - drift) ** 2) * walk[week]
    return walk


def wordings_of(phrases: Sequence[str], split: str) -> list[str]:
    places = {"train": (0, 1, 2), "dev": (3,), "test": (4,)}[split]
    return [phrase for place, phrase in enumerate(phrases) if place % 5 in places]


def _engagement(
    random: np.random.Generator, week: int, area: str, tastes: np.ndarray, beliefs: np.ndarray, split: str
) -> Engagement:
    def say(part: str, name: str) -> str:
        phrases = wordings_of(bank("forum")[part][name], split)
        return phrases[random.integers(len(phrases))]

    candid, any_value = random.random() < CANDOUR, random.integers(len(VALUES))
    motive = VALUES[beliefs.argmax() if candid else any_value]
    kinds, values = np.divmod(random.permutation(len(KINDS) * len(VALUES))[:CANDIDATES], len(VALUES))
    tags = [(list(KINDS)[kind], VALUES[value]) for kind, value in zip(kinds, values, strict=True)]
    tones = random.choice(list(TONES), CANDIDATES)
    popularity = np.array([TONES[tone] + KINDS[kind] for tone, (kind, _) in zip(tones, tags, strict=True)])
    appeal = popularity + tastes[kinds] + beliefs[values]
    winner = (appeal + random.gumbel(size=CANDIDATES)).argmax()
    return Engagement(
        id=f"post-{week}",
        time=START + timedelta(weeks=week),
        post=f"{say('claims', area)} {say('motives', motive)}",
        replies=tuple(
            f"{say('tones', tone)} {say('kinds', kind)} {say('harms', value)}"
            for tone, (kind, value) in zip(tones, tags, strict=True)
        ),
        liked=tuple(place == int(winner) for place in range(CANDIDATES)),
        popularity=tuple(popularity.tolist()),
        tags=tuple(tags),
        post_tags=(motive,),
        appeal=tuple(appeal.tolist()),
    )

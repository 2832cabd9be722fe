"""Engagements, in which a person likes some replies and not others, and the public sets of them."""

import random
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from memlib.datasets.public import fetch, read_table
from memlib.memory import MemlibError

SPLITS = ("train", "dev", "test")

LIKED_FROM, DISLIKED_UP_TO = 4, 3
PAST, LATER, SITTING = 100, 40, 10  # ratings
TEST_PEOPLE, DEV_PEOPLE = 100, 30
PRIOR_RATINGS = 5  # a film's mean starts from this many average ratings, so that one fan does not make it the best

COLUMNS = {"op_title": str, "comment_0": str, "comment_1": str, "correct": int}
UNDATED = datetime(2015, 9, 1)


# The ranking task's records: a person meets some candidates, and likes some of them.


@dataclass(frozen=True)
class Engagement:
    """A post and its replies, or with no post a list of films. A method may read `post` and `replies` alone."""

    id: str
    time: datetime
    post: str
    replies: tuple[str, ...]
    liked: tuple[bool, ...]
    popularity: tuple[float, ...] = ()  # how well each reply goes down with people at large
    tags: tuple[tuple[str, ...], ...] = ()  # what sort of thing each reply is
    post_tags: tuple[str, ...] = ()
    appeal: tuple[float, ...] = ()  # simulated posters only: each reply's true worth to this one

    def __post_init__(self) -> None:
        if not self.replies or len(self.liked) != len(self.replies):
            raise MemlibError(f"The engagement {self.id!r} needs at least one reply, and a verdict for each.")

    @property
    def is_rankable(self) -> bool:
        return any(self.liked) and not all(self.liked)


@dataclass(frozen=True)
class Person:
    """Split by time: a memory is made from `history`, and tested on `later`."""

    id: str
    history: tuple[Engagement, ...]
    later: tuple[Engagement, ...]

    @property
    def can_teach(self) -> bool:
        """Whether the history holds a choice for an adapter to learn from."""
        return any(past.is_rankable for past in self.history)


def check_split(split: str) -> None:
    if split not in SPLITS:
        raise MemlibError(f"Unknown split {split!r}. Choose from {', '.join(SPLITS)}.")


# MovieLens (GroupLens; Harper and Konstan 2015) as a ranking task: which later films will this person like?


def load_movielens(split: str = "test", folder: str | Path | None = None) -> list[Person]:
    """A person's last 40 ratings are to be ranked, and the 100 before them are the history, ten to an engagement.

    Everyone else is for training, where each ten ratings follow those before. `folder` holds GroupLens's files.
    """
    check_split(split)
    ratings = _read(folder)
    clear = (ratings["rating"] >= LIKED_FROM) | (ratings["rating"] <= DISLIKED_UP_TO)
    mixed = ratings[clear].groupby("userId")["liked"].agg(lambda liked: liked.tail(LATER).nunique() == 2)
    eligible = list(mixed.index[mixed & (ratings[clear].groupby("userId").size() >= PAST + LATER)])
    random.Random(0).shuffle(eligible)
    held_out = {"test": eligible[:TEST_PEOPLE], "dev": eligible[TEST_PEOPLE : TEST_PEOPLE + DEV_PEOPLE]}
    if split == "train":
        ratings = ratings[~ratings["userId"].isin(held_out["test"] + held_out["dev"])]
    by_user = ratings.assign(popularity=_mean_of_others(ratings))[clear[ratings.index]].groupby("userId")
    if split == "train":
        sittings = {f"user-{user}": _sittings(own) for user, own in by_user}
        return [
            Person(name, own[max(0, place - PAST // SITTING) : place], (own[place],))
            for name, own in sittings.items()
            for place in range(1, len(own))
            if own[place].is_rankable
        ]
    last = {f"user-{user}": by_user.get_group(user).tail(PAST + LATER) for user in held_out[split]}
    return [Person(name, _sittings(own[:PAST]), (_engagement("later", own[PAST:]),)) for name, own in last.items()]


def _read(folder: str | Path | None) -> pd.DataFrame:
    def table(name: str, **columns: type) -> pd.DataFrame:
        return read_table(Path(folder) / name if folder else fetch(f"movielens/{name}"), columns, "MovieLens")

    ratings = table("ratings.csv", userId=int, movieId=int, rating=float, timestamp=int)
    films = table("movies.csv", movieId=int, title=str, genres=str).drop_duplicates()
    if films["movieId"].duplicated().any() or not ratings["movieId"].isin(films["movieId"]).all():
        raise MemlibError("movies.csv must list each rated film once. Take both files from one MovieLens release.")
    rated = ratings.merge(films, on="movieId").sort_values(["userId", "timestamp", "movieId"], ignore_index=True)
    return rated.assign(liked=rated["rating"] >= LIKED_FROM)


def _mean_of_others(ratings: pd.DataFrame) -> pd.Series:
    by_film = ratings.groupby("movieId")["rating"]
    total = by_film.transform("sum") - ratings["rating"] + PRIOR_RATINGS * ratings["rating"].mean()
    return total / (by_film.transform("count") - 1 + PRIOR_RATINGS)


def _sittings(ratings: pd.DataFrame) -> tuple[Engagement, ...]:
    starts = range(0, len(ratings), SITTING)
    return tuple(_engagement(f"ratings-{start}", ratings[start : start + SITTING]) for start in starts)


def _engagement(id: str, ratings: pd.DataFrame) -> Engagement:
    genres = [tuple(names.split("|")) if not names.startswith("(") else () for names in ratings["genres"]]
    return Engagement(
        id=id,
        time=datetime.fromtimestamp(ratings["timestamp"].iloc[-1], UTC),
        post="",
        replies=tuple(" ".join([title, *tags]) + "." for title, tags in zip(ratings["title"], genres, strict=True)),
        liked=tuple(ratings["liked"].tolist()),
        popularity=tuple(ratings["popularity"].tolist()),
        tags=tuple(genres),
    )


# Real Change My View threads (Tan et al. 2016), each with a winning and a losing reply. No poster has a history.


def load_cmv_pairs(path: str | Path | None = None) -> list[Person]:
    """The post is the thread's title."""
    path = path or fetch("cmv_pairs/all_comments.csv")
    table = read_table(path, COLUMNS, "cmv_pairs")
    if table.empty or not table["correct"].isin([0, 1]).all():
        raise MemlibError(f"{path} needs rows in which `correct` is 0 or 1: the number of the comment that won.")
    return [
        Person(f"thread-{row}", (), (Engagement("post", UNDATED, title, (first, second), (not winner, bool(winner))),))
        for row, (title, first, second, winner) in enumerate(table.itertuples(index=False))
    ]

"""Exercises, made from other people's histories, that teach a small model the task's format."""

import random
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from memlib.datasets.engagements.records import Engagement, Person
from memlib.methods.prime.briefing import SUMMARY, THINKING, Briefing
from memlib.methods.prime.episodic import episodes_of, tally
from memlib.methods.prime.semantic import EPISODES_A_SUMMARY, SUMMARIES_A_SUMMARY
from memlib.sequences import chunks

# What a drill shows of the person, and how often.
SHOWN = {
    "": 2, "episodes": 6, "profile": 2, "summaries": 2, "profile episodes": 2,
    "episodes thought": 3, "thought": 1, "episodes steps": 1, "profile episodes thought": 1,
}  # fmt: skip

TAGS_A_SUMMARY = 3


@dataclass(frozen=True)
class Drill:
    briefing: Briefing
    engagement: Engagement
    summary: str  # of what the briefing shows; "" where there is nothing to shorten
    shown: str
    target: tuple[float, ...] = ()  # each reply's chance of being the one liked


def likes(tags: Iterable[str]) -> str:
    *first, last = list(tags)[:TAGS_A_SUMMARY] or ["nothing in particular"]
    return f"they like {', '.join(first) + ' and ' if first else ''}{last}."


def make_drills(people: Sequence[Person], steps: Sequence[str] = (), seed: int = 0) -> list[Drill]:
    """One drill for each later engagement. `steps` are generic chains of thought, for the model to get used to."""
    draw = random.Random(seed)
    drills = [
        _drill(person, new, draw.choices(list(SHOWN), list(SHOWN.values()))[0], steps, draw)
        for person in people
        for new in person.later
        if new.is_rankable
    ]
    # One outcome is a noisy target. A logistic fit over all drills of a sort gives what such evidence is worth.
    for shown in SHOWN:
        places = [place for place, drill in enumerate(drills) if drill.shown == shown]
        evidence = [_evidence(drills[place]) for place in places]
        if places:
            outcomes = np.concatenate([drills[place].engagement.liked for place in places])
            fit = LogisticRegression().fit(np.concatenate(evidence), outcomes)
        for place, rows in zip(places, evidence, strict=True):
            drills[place] = replace(drills[place], target=tuple(softmax(fit.decision_function(rows)).tolist()))
    return drills


def _drill(person: Person, new: Engagement, shown: str, steps: Sequence[str], draw: random.Random) -> Drill:
    past = episodes_of(person.history)
    parts = [list(tally(part))[:TAGS_A_SUMMARY] for part in chunks(past, EPISODES_A_SUMMARY)][-SUMMARIES_A_SUMMARY:]
    overall = likes(tag for tag, _ in Counter(tag for part in parts for tag in part).most_common())
    episodes = tuple(past[-draw.randint(2, EPISODES_A_SUMMARY) :]) if "episodes" in shown else ()
    profile, summary, thought = [overall] * ("profile" in shown), "", ""
    if shown == "summaries":
        profile, summary = [likes(part) for part in parts], overall
    elif episodes and not profile:
        summary = likes(tally(episodes))
    if "thought" in shown:
        about = f"the post is about {' and '.join(new.post_tags)}, and " * bool(new.post_tags)
        thought = f"{THINKING} {about}{likes(tally(past))}"
    elif "steps" in shown and steps:
        thought = draw.choice(steps)
    briefing = Briefing(tuple(f"{SUMMARY} {line}" for line in profile), episodes, new.post, thought)
    return Drill(briefing, new, summary and f"{SUMMARY} {summary}", shown)


def _evidence(drill: Drill) -> np.ndarray:
    """(replies, 5): popularity, and how far a reply's tags are echoed by the post, episodes, profile and thought."""
    briefing, new = drill.briefing, drill.engagement
    votes, scale = tally(briefing.episodes), max(1, len(briefing.episodes)) ** 0.5
    liked_in_thought = briefing.thought.partition("they like")[2]
    rows = np.array([
        [
            popularity,
            sum(tag in new.post_tags for tag in tags),
            sum(votes.get(tag, 0) for tag in tags) / scale,
            sum(tag in line for tag in tags for line in briefing.profile) / max(1, len(briefing.profile)),
            sum(tag in liked_in_thought for tag in tags),
        ]
        for popularity, tags in zip(new.popularity, new.tags, strict=True)
    ])  # fmt: skip
    return rows - rows.mean(0)

"""Episodic memory: past engagements, word for word, and three ways to choose among them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from memlib.datasets.engagements import Engagement
from memlib.memory import MemlibError
from memlib.models.encoder import Encoder

MODES = ("complete", "recent", "relevant")


@dataclass(frozen=True)
class Episode:
    post: str
    reply: str
    liked: bool
    tags: tuple[str, ...] = ()


def episodes_of(history: Sequence[Engagement]) -> list[Episode]:
    """Oldest first. A post's many losing replies say little and are left out; a disliked film is kept."""
    return [
        Episode(past.post, reply, liked, past.tags[place] if past.tags else ())
        for past in history
        for place, (reply, liked) in enumerate(zip(past.replies, past.liked, strict=True))
        if liked or not past.post
    ]


def recall_episodes(episodes: Sequence[Episode], new: Engagement, mode: str, k: int, encoder: Encoder) -> list[Episode]:
    """All of them, the last `k`, or the `k` nearest to the new post, in the order in which they happened."""
    if mode not in MODES or k < 1:
        raise MemlibError(f"Recall at least one episode, in one of the modes {', '.join(MODES)}.")
    if mode != "relevant" or not episodes:
        return list(episodes if mode == "complete" else episodes[-k:])
    cues = encoder.encode([new.post] if new.post else new.replies)
    closeness = (encoder.encode([episode.post or episode.reply for episode in episodes]) @ cues.T).max(1)
    return [episodes[place] for place in sorted(closeness.argsort(kind="stable")[-k:])]


def tally(episodes: Sequence[Episode]) -> dict[str, float]:
    """Votes for each tag, most first. Where there are dislikes, a vote is measured from the person's average."""
    liked = [episode.liked for episode in episodes]
    usual = 0 if all(liked) else sum(liked) / len(liked)
    votes: dict[str, float] = defaultdict(float)
    for episode in episodes:
        for tag in episode.tags:
            votes[tag] += episode.liked - usual
    return dict(sorted(votes.items(), key=lambda vote: -round(vote[1], 6)))

"""Simulated users, whose truth we know. `simulate` runs four steps, each of which can be called alone."""

from dataclasses import replace

from memlib.datasets.simulated.distractors import add_distractors
from memlib.datasets.simulated.life import check_settings, check_whole, draw_life
from memlib.datasets.simulated.paraphrase import objection, paraphrase
from memlib.datasets.simulated.phrases import Topic, is_held_out, topics
from memlib.datasets.simulated.questions import CATEGORIES, ask_questions
from memlib.datasets.simulated.records import START, Event, Life, SimulatedUser, Split, Truth
from memlib.datasets.simulated.wording import word_event, word_life
from memlib.errors import MemlibError

__all__ = [
    "CATEGORIES", "START", "Event", "Life", "SimulatedUser", "Topic", "Truth", "add_distractors", "ask_questions",
    "draw_life", "is_held_out", "objection", "paraphrase", "simulate", "topics", "word_event", "word_life",
]  # fmt: skip


def simulate(
    count: int, split: Split = "train", *, seed: int = 0, days: int = 60, varied: bool = False
) -> list[SimulatedUser]:
    """The first `count` users of a split. An even count keeps every mirrored pair whole.

    `varied` gives training users the same lives in many more wordings.
    """
    check_whole("count", count, 0)
    check_settings(split, seed, days)
    if varied and split != "train":
        raise MemlibError("The varied wordings are for training users only: they would not be held out.")
    lives = (add_distractors(draw_life(index, split, seed=seed, days=days)) for index in range(count))
    return [replace(word_life(replace(life, varied=varied)), questions=ask_questions(life)) for life in lives]

"""Single turns, labelled by whether they state the speaker's own preference."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from random import Random

from memlib.datasets.simulated import SimulatedUser, Topic, simulate
from memlib.datasets.simulated.phrases import bank, topics_of
from memlib.datasets.simulated.records import Split

PAPER_TURNS, PAPER_PREFERENCES = 8452, 3537
MARK = re.compile(r"\[([+-])(.+?)\]")
SIGNS = {"like": 1, "like_implied": 1, "now_like": 1, "dislike": -1, "dislike_implied": -1, "now_dislike": -1}


@dataclass(frozen=True)
class Mention:
    """A thing that is liked (1) or disliked (-1), as a slice of the turn's text."""

    start: int
    end: int
    sign: int


@dataclass(frozen=True)
class Utterance:
    text: str
    label: int  # 1 if it states a preference
    group: str = ""  # its template, speaker or dialogue: turns of one group are not independent
    before: str = ""  # what the assistant said just before
    mentions: tuple[Mention, ...] = ()


def unmark(marked: str, label: int, group: str = "", before: str = "") -> Utterance:
    """From "I love [+jazz]" to the text "I love jazz", with the place and sign of jazz."""
    mentions = []
    while found := MARK.search(marked):
        mentions.append(Mention(found.start(), found.start() + len(found[2]), int(f"{found[1]}1")))
        marked = marked[: found.start()] + found[2] + marked[found.end() :]
    return Utterance(marked, label, group, before, tuple(mentions))


@cache
def training_topics() -> list[Topic]:
    """Ninety topics: the simulated users' own, less those that are held out, and 55 more."""
    more = bank("preferences/topics").items()
    return topics_of("taste", "train") + [
        Topic(name, "taste", tuple(table["values"]), subject=name, verb=table.get("verb", "")) for name, table in more
    ]


def word(frame: str, topic: Topic, thing: str, rival: str = "", *, sign: int = 0) -> str:
    """Fill a frame. With a sign, the thing is marked."""
    marked = f"[{'+' if sign > 0 else '-'}{thing}]" if sign else thing
    doing = f"{topic.verb} {marked}".strip()
    return frame.format(
        thing=marked, doing=doing, rival=rival, subject=topic.subject, liked=f"[+{thing}]", disliked=f"[-{rival}]"
    )


def templated_turns(count: int = PAPER_TURNS, seed: int = 0) -> list[Utterance]:
    """A set like the paper's: its size, its share of preferences, 90 topics and a few templates."""
    rng, templates, turns = Random(seed), bank("preferences/templates"), []
    for label in _labels(count, rng):
        topic, kind = rng.choice(training_topics()), "preference" if label else "other"
        number, things = rng.randrange(len(templates[kind])), rng.sample(topic.values, 2)
        before = word(rng.choice(templates["before"]), topic, *things)
        turns.append(unmark(word(templates[kind][number], topic, *things), label, f"{kind}/{number}", before))
    return turns


def varied_turns(count: int = PAPER_TURNS, seed: int = 0, *, hard_negatives: bool = True) -> list[Utterance]:
    """Formal, casual, implied and spoken wordings. Hard negatives use the words of a preference, and state none."""
    rng, spoken, negatives = Random(seed), bank("preferences/spoken"), bank("preferences/negatives")
    statements, simulated = bank("preferences/statements"), _simulated_training_turns()
    plain = [frame for frames in negatives["plain"].values() for frame in frames]
    hard = [frame for frames in negatives["hard"].values() for frame in frames]
    # Each source is (its weight, the sign of the thing in it, its frames).
    sources = {
        1: [
            *((len(statements[kind]), sign, statements[kind]) for kind, sign in SIGNS.items()),
            (40, 0, statements["both"]),
            (300, 0, spoken["opinions"] + spoken["requirements"] + spoken["chatty"]),
            (130, 0, _built("frames", rng)),
            (50, 0, simulated["preference"]),
        ],
        0: [(200, 0, plain), (200, 0, spoken["asides"] + spoken["chatty_plain"]), (150, 0, simulated["plain"])],
    }
    if hard_negatives:
        sources[0] += [(380, 0, hard), (40, 0, _built("broken_off", rng)), (70, 0, simulated["hard"])]
    turns = []
    for label in _labels(count, rng):
        [(_, sign, frames)] = rng.choices(sources[label], [weight for weight, *_ in sources[label]])
        topic, frame = rng.choice(training_topics()), rng.choice(frames)
        text = word(frame, topic, *rng.sample(topic.values, 2), sign=sign)
        text = re.sub(r"^(\[.)?[a-z]", lambda start: start[0].upper(), text) if frame.startswith("{") else text
        if rng.random() < 0.12:  # a preference is often one sentence among several
            text = " ".join(rng.sample([text, word(rng.choice(plain), topic, topic.values[0])], 2))
        if rng.random() < 0.2:  # as people text
            text = text.lower().rstrip(".!?")
            text = re.sub(r"^i('m)? |'", "", text) if rng.random() < 0.5 else text
        turns.append(unmark(text, label, frame))
    return turns


def _built(kind: str, rng: Random, count: int = 600) -> list[str]:
    """Spoken turns, put together from parts."""
    parts, turns = bank("preferences/verdicts"), []
    for _ in range(count):
        text = re.sub(r"\{(\w+)\}", lambda slot: rng.choice(parts[slot[1]]), rng.choice(parts[kind]))
        turns.append(rng.choice(parts["lead_ins"]) + text)
    return turns


def _labels(count: int, rng: Random) -> list[int]:
    preferences = round(count * PAPER_PREFERENCES / PAPER_TURNS)
    return rng.sample([1, 0], count, counts=[preferences, count - preferences])


@cache
def _simulated_training_turns() -> dict[str, list[str]]:
    kinds: dict[str, list[str]] = {"preference": [], "plain": [], "hard": []}
    for user in simulate(40, "train"):
        for turn in (turn for turn in user.turns if turn.role == "user"):
            truth, text = user.truths[turn.id], turn.text
            if truth.store == "preference" and truth.value:
                kinds["preference"].append(text.replace(truth.value, f"[{truth.polarity:+}"[:2] + f"{truth.value}]"))
            else:
                kinds["hard" if truth.topic and not truth.matters else "plain"].append(text)
    return kinds


def simulated_turns(users: Sequence[SimulatedUser]) -> list[Utterance]:
    """What simulated users said, grouped by wording. Their facts and worries count as no preference."""
    turns = []
    for user in users:
        for earlier, turn in zip((None, *user.turns), user.turns, strict=False):
            truth = user.truths[turn.id]
            if turn.role == "user":
                said = Utterance(turn.text, int(truth.store == "preference"), truth.wording)
                turns.append(replace(said, before=earlier.text) if earlier else said)
    return turns


def casual_turns(split: Split = "test") -> list[Utterance]:
    """Whole casual messages for "dev" or "test", model-written apart from all training text."""
    kinds = bank("preferences/casual")[split].items()
    return [
        Utterance(text, int(kind == "preference"), f"{kind}/{n}") for kind, all in kinds for n, text in enumerate(all)
    ]

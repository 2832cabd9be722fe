"""Synthetic preference data: single turns for the filter, and dialogues for the memory."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from random import Random
from typing import NamedTuple

from memlib.datasets import Conversation, Question
from memlib.datasets.simulated import (
    SimulatedUser,
    Topic,
    add_distractors,
    ask_questions,
    draw_life,
    simulate,
    topics,
    word_life,
)
from memlib.datasets.simulated.life import Split, bank, check_whole, draw_taste, topics_of

PAPER_TURNS, PAPER_PREFERENCES = 8452, 3537
MARK = re.compile(r"\[([+-])(.+?)\]")
SIGNS = {"like": 1, "like_implied": 1, "now_like": 1, "dislike": -1, "dislike_implied": -1, "now_dislike": -1}

SUGGESTING = "I suggest"
DAYS = 24


# Single turns, labelled by whether they state the speaker's own preference.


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


def word(template: str, topic: Topic, thing: str, rival: str = "", *, sign: int = 0) -> str:
    """Fill a template. With a sign, the thing is marked."""
    marked = f"[{'+' if sign > 0 else '-'}{thing}]" if sign else thing
    doing = f"{topic.verb} {marked}".strip()
    return template.format(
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
    plain = [template for templates in negatives["plain"].values() for template in templates]
    hard = [template for templates in negatives["hard"].values() for template in templates]
    # Each source is (its weight, the sign of the thing in it, its templates).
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
        [(_, sign, templates)] = rng.choices(sources[label], [weight for weight, *_ in sources[label]])
        topic, template = rng.choice(training_topics()), rng.choice(templates)
        text = word(template, topic, *rng.sample(topic.values, 2), sign=sign)
        text = re.sub(r"^(\[.)?[a-z]", lambda start: start[0].upper(), text) if template.startswith("{") else text
        if rng.random() < 0.12:  # a preference is often one sentence among several
            text = " ".join(rng.sample([text, word(rng.choice(plain), topic, topic.values[0])], 2))
        if rng.random() < 0.2:  # as people text
            text = text.lower().rstrip(".!?")
            text = re.sub(r"^i('m)? |'", "", text) if rng.random() < 0.5 else text
        turns.append(unmark(text, label, template))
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


# Dialogues to train a preference memory on, and mirrored users to test it on.


class Taste(NamedTuple):
    topic: Topic
    thing: str
    rival: str  # another value of the topic
    sign: int


@dataclass(frozen=True)
class TrainingDialogue:
    """What a user has said so far, their next message, and the reply to learn."""

    history: tuple[str, ...]
    message: str
    reply: str
    wrong: str = ""  # a reply that goes against the user's taste
    evidence: str | None = None  # the turn of the history that the reply rests on
    topic: str = ""  # of that turn
    sign: int = 0


def episodes_of(conversations: Iterable[Conversation]) -> list[TrainingDialogue]:
    """Each reply in ordinary conversations. Few of them rest on a preference, and none is marked as doing so."""
    episodes = []
    for conversation in conversations:
        history: tuple[str, ...] = ()
        for said, reply in zip(conversation.turns, conversation.turns[1:], strict=False):
            if (said.role, reply.role) == ("user", "assistant"):
                episodes.append(TrainingDialogue(history, said.text, reply.text))
                history += (said.text,)
    return episodes


def dense_episodes(users: int, seed: int = 0, *, idle: bool = False) -> list[TrainingDialogue]:
    """Each user states one to six tastes, and gets replies that rest on them. Users 2i and 2i + 1 are mirrored.

    With `idle`, they also send messages to which no taste is relevant. Those have no evidence and no reply.
    """
    episodes = []
    for user in range(users):
        rng, shared = Random(f"dense/{seed}/{user}"), Random(f"dense/{seed}/pair{user // 2}")
        tastes = []
        for topic in shared.sample(training_topics(), shared.randint(1, 6)):
            thing, rival = shared.sample(topic.values, 2)[:: 1 if user % 2 else -1]
            tastes.append(Taste(topic, thing, rival, shared.choice([1, -1])))
        latest = {taste: _state(taste, rng) for taste in tastes}
        stale, extra = [], []
        for taste in tastes:
            if rng.random() < 0.25:
                stale.append(_state(taste._replace(sign=-taste.sign), rng))
                latest[taste] = _state(taste, rng, "now_")
            elif idle and rng.random() < 0.3:  # a neighbouring taste, which must not overwrite this one
                extra.append(_state(taste._replace(thing=taste.topic.rivals(taste.thing, taste.rival)[0]), rng))
        history = (*stale, *latest.values(), *extra)
        for taste in tastes * 2:
            request = _request(taste, Random(shared.random()))
            episodes.append(TrainingDialogue(history, *request, latest[taste], taste.topic.name, taste.sign))
        episodes += [TrainingDialogue(history, _idle_message(tastes, rng), "") for _ in range(len(tastes) * 2 * idle)]
    return episodes


def _state(taste: Taste, rng: Random, prefix: str = "") -> str:
    topic, thing, _, sign = taste
    kind = prefix + ("like" if sign > 0 else "dislike") + "_implied" * (not prefix and rng.random() < 0.35)
    return unmark(word(rng.choice(bank("preferences/statements")[kind]), topic, thing), 1).text


def _request(taste: Taste, rng: Random) -> tuple[str, str, str]:
    """A message, the reply that follows this taste, and one that goes against it."""
    (topic, thing, rival, sign), requests = taste, bank("preferences/requests")
    [kind] = rng.choices(["choice", "open", "recall"], [78, 15, 7])
    listed = sorted([thing, rival, *topic.rivals(thing, rival)[: rng.random() < 0.3 and sign > 0]])
    *others, last = rng.sample(listed, len(listed))
    templates = requests[kind] + requests["favourite"] * (kind == "recall" and sign > 0)
    message = rng.choice(templates).format(options=f"{', '.join(others)} or {last}", subject=topic.subject, thing=thing)
    # Each reply is determined by the taste, and none names what is disliked: a memory would have to suppress that
    # word and spell it too.
    if kind == "recall":
        right, wrong = (f"You like {thing}.", "You dislike that.")[::sign]
    else:
        other = "something different" if kind == "open" and sign < 0 else rival
        right, wrong = (f"{SUGGESTING} {thing}.", f"{SUGGESTING} {other}.")[::sign]
    return message, right, wrong


def _idle_message(tastes: list[Taste], rng: Random) -> str:
    """A question of fact, a task, a statement, or a request on a topic that the user never spoke of."""
    taste, negatives = rng.choice(tastes), bank("preferences/negatives")
    stranger = rng.choice([topic for topic in training_topics() if all(topic != held.topic for held in tastes)])
    templates = [rng.choice(rng.choice([*negatives["plain"].values()])), rng.choice(negatives["hard"]["mentions"])]
    templates += [rng.choice(bank("preferences/templates")["other"])]
    return rng.choice(
        [
            *(question for question, _ in rng.sample(bank("preferences/unrelated")["train"], 3)),
            *(word(template, taste.topic, taste.thing, taste.rival) for template in templates),
            _state(taste._replace(thing=rng.choice(taste.topic.values)), rng),
            _request(Taste(stranger, stranger.values[0], stranger.values[1], 1), rng)[0],
        ]
    )


def taste_users(
    count: int, split: Split = "test", *, preferences: int = 4, unseen_topics: bool = False
) -> list[SimulatedUser]:
    """Simulated users who hold this many tastes among other talk, with one two-way choice about each.

    Users 2i and 2i + 1 get the same choices, with opposite answers. A category is stated, implied or reversed.
    """
    pool = [topic for topic in topics_of("taste", "test") if topic.held_out == unseen_topics]
    check_whole("count", count, 0)
    check_whole("preferences", preferences, 1, len(pool))
    users = []
    for index in range(count):
        life = draw_life(index, split, seed=preferences + 100 * unseen_topics, days=DAYS)
        rng, shared = life.random("tastes"), Random(f"{life.pair}/tastes")
        events = [
            replace(e, asked=None) for e in life.events if topics()[e.topic or ""].kind == "fact" and not e.earlier
        ]
        choices = {topic.name: tuple(shared.sample(topic.values, 2)) for topic in shared.sample(pool, preferences)}
        for name, options in choices.items():
            side, sign = (shared.randrange(2) + index) % 2, rng.choice([1, -1])
            events += draw_taste(
                name, options[side if sign > 0 else 1 - side], sign, "preference", [*life.sessions], rng
            )
        life = add_distractors(replace(life, events=tuple(events), choices=choices, unsaid=()))
        user = word_life(life)
        users.append(replace(user, questions=tuple(_categorised(one, user) for one in ask_questions(life))))
    return users


def _categorised(question: Question, user: SimulatedUser) -> Question:
    truth = user.truths[question.evidence[0]]
    return replace(question, category="reversed" if truth.replaces else "stated" if truth.explicit else "implied")


def asking_unrelated(users: Iterable[SimulatedUser], split: Split = "test") -> list[SimulatedUser]:
    """The same users, with general-knowledge questions dealt out among them in place of their own."""
    people, pairs = list(users), list(enumerate(bank("preferences/unrelated")[split]))
    return [
        replace(
            user,
            questions=tuple(
                Question(f"unrelated{number}", text, user.questions[0].time, "unrelated", answer)
                for number, (text, answer) in pairs[place :: len(people)]
            ),
        )
        for place, user in enumerate(people)
    ]

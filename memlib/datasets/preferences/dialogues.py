"""Dialogues to train a preference memory on, and mirrored users to test it on."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from random import Random
from typing import NamedTuple

from memlib.datasets.preferences.utterances import training_topics, unmark, word
from memlib.datasets.records import Conversation, Question
from memlib.datasets.simulated import SimulatedUser, Topic, add_distractors, ask_questions, draw_life, topics, word_life
from memlib.datasets.simulated.life import check_whole, draw_taste
from memlib.datasets.simulated.phrases import bank, topics_of
from memlib.datasets.simulated.records import Split

SUGGESTING = "I suggest"
DAYS = 24


class Taste(NamedTuple):
    topic: Topic
    thing: str
    rival: str  # another value of the topic
    sign: int


@dataclass(frozen=True)
class Episode:
    """What a user has said so far, their next message, and the reply to learn."""

    history: tuple[str, ...]
    message: str
    reply: str
    wrong: str = ""  # a reply that goes against the user's taste
    evidence: str | None = None  # the turn of the history that the reply rests on
    topic: str = ""  # of that turn
    sign: int = 0


def episodes_of(conversations: Iterable[Conversation]) -> list[Episode]:
    """Each reply in ordinary conversations. Few of them rest on a preference, and none is marked as doing so."""
    episodes = []
    for conversation in conversations:
        history: tuple[str, ...] = ()
        for said, reply in zip(conversation.turns, conversation.turns[1:], strict=False):
            if (said.role, reply.role) == ("user", "assistant"):
                episodes.append(Episode(history, said.text, reply.text))
                history += (said.text,)
    return episodes


def dense_episodes(users: int, seed: int = 0, *, idle: bool = False) -> list[Episode]:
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
            episodes.append(Episode(history, *request, latest[taste], taste.topic.name, taste.sign))
        episodes += [Episode(history, _idle_message(tastes, rng), "") for _ in range(len(tastes) * 2 * idle)]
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
    frames = requests[kind] + requests["favourite"] * (kind == "recall" and sign > 0)
    message = rng.choice(frames).format(options=f"{', '.join(others)} or {last}", subject=topic.subject, thing=thing)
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
    frames = [rng.choice(rng.choice([*negatives["plain"].values()])), rng.choice(negatives["hard"]["mentions"])]
    frames += [rng.choice(bank("preferences/templates")["other"])]
    return rng.choice(
        [
            *(question for question, _ in rng.sample(bank("preferences/unrelated")["train"], 3)),
            *(word(frame, taste.topic, taste.thing, taste.rival) for frame in frames),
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

"""A simulated life: the things that are true of a user, what distracts from them, and the questions about them."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cache
from random import Random
from typing import Any, Literal

from memlib.datasets import Conversation, Question
from memlib.memory import MemlibError, spell_date
from memlib.paths import DATA

Split = Literal["train", "dev", "test"]
Store = Literal["fact", "preference", "working"]

SPLITS = ("train", "dev", "test")
START = datetime(2024, 3, 4)

IMPLIED = 0.35  # the share of first statements that are only implied

CATEGORIES = ("fact", "update", "date", "two_hop", "never_said", "preference")
CHOICES = (
    "Which would I enjoy more, {} or {}?",
    "Which suits my taste better, {} or {}?",
    "Knowing me, would you suggest {} or {}?",
)


# A life as events, and the labelled conversation that is made from it.


@dataclass(frozen=True)
class Event:
    """One thing that the user will say, before it has words."""

    day: int  # since START
    act: str
    topic: str | None = None
    value: str | None = None
    polarity: int | None = None  # of a taste: 1 likes, -1 dislikes
    explicit: bool = True
    who: str = ""  # the person whom a link names
    days_ago: int = 0  # a concern may have begun "yesterday"
    earlier: Event | None = field(default=None, repr=False)  # what this replaces, repeats or builds on
    asked: str | None = None  # the category of the question that this answers

    @property
    def matters(self) -> bool:
        return self.act in ("state", "update", "resolve", "repeat")


@dataclass(frozen=True)
class Life:
    """All that is decided about a user before any sentence is."""

    user: str
    pair: str
    name: str
    pronoun: str  # her or his
    split: Split
    days: int
    sessions: Mapping[int, str]  # day -> formal or casual
    events: tuple[Event, ...]  # in the order of telling
    choices: Mapping[str, tuple[str, ...]]  # taste topic -> the two options that the pair is asked about
    unsaid: tuple[str, ...]  # topics that are asked about and never given
    varied: bool = False  # also speaks in the templates of more_wordings.toml

    @property
    def end(self) -> datetime:
        """When the questions are asked: noon on the day after the history."""
        return START + timedelta(days=self.days, hours=12)

    def random(self, purpose: str) -> Random:
        """A stream for each purpose, so that changing one step leaves the others as they were."""
        return Random(f"{self.user}/{purpose}")

    def turn_id(self, event: Event) -> str:
        return f"{self.user}:t{2 * self.position(event):03}"

    def position(self, event: Event) -> int:
        # By identity, since two bits of small talk on one day are equal.
        return [id(other) for other in self.events].index(id(event))


@dataclass(frozen=True)
class Truth:
    """What a turn really says. A hard negative has a topic and a value, but no store and no statement."""

    matters: bool
    act: str
    style: str
    wording: str
    explicit: bool = True
    store: Store | None = None
    topic: str | None = None
    value: str | None = None
    polarity: int | None = None
    statement: str | None = None
    replaces: str | None = None
    repeats: str | None = None
    about: str | None = None  # another person whom the turn names
    paraphrased: bool = False


@dataclass(frozen=True, kw_only=True)
class SimulatedUser(Conversation):
    """A conversation with the truth of every turn, by turn id."""

    name: str
    truths: Mapping[str, Truth] = field(hash=False, repr=False)


# The phrase banks in data/phrases: what there is to talk about, and the words for it.


@dataclass(frozen=True)
class Topic:
    """Something to talk about. The head of each phrase bank explains the fields that it uses."""

    name: str
    kind: str  # fact, link, taste or concern
    values: tuple[str, ...]
    held_out: bool = False
    subject: str = ""
    claim: str = ""
    change: str = ""
    verb: str = ""
    person: bool = False
    hints: tuple[str, ...] = ()
    questions: tuple[str, ...] = ()
    reply: str = ""

    def rivals(self, *values: str | None) -> tuple[str, ...]:
        return tuple(value for value in self.values if value not in values)


@cache
def bank(name: str) -> dict[str, Any]:
    return tomllib.loads((DATA / "phrases" / f"{name}.toml").read_text(encoding="utf-8"))


@cache
def topics() -> dict[str, Topic]:
    """Every topic, by name."""
    found = {}
    for kind in ("fact", "link", "taste", "concern"):
        for name, table in bank(f"{kind}s").items():
            fields: dict[str, Any] = {key: tuple(x) if isinstance(x, list) else x for key, x in table.items()}
            found[name] = Topic(name, kind, **{"subject": name, **fields})
    return found


def topics_of(kind: str, split: str) -> list[Topic]:
    return [topic for topic in topics().values() if topic.kind == kind and not (topic.held_out and split == "train")]


def is_held_out(topic: str) -> bool:
    """Whether no training user ever speaks of this topic, or is asked about it."""
    if topic not in topics():
        raise MemlibError(f"There is no topic {topic!r}. topics() lists them.")
    return topics()[topic].held_out


def fill(phrase: str, value: str, who: str = "") -> str:
    """Put a value, and for a link a person, into one of a topic's phrases."""
    if value[:1].lower() in tuple("aeiou"):
        phrase = phrase.replace(" a {}", " an {}")
    return phrase.format(value, who=who)


# Step 1: decide what is true of a user, and on which day they tell it.


def check_whole(name: str, number: int, least: int, most: int = 10**18) -> None:
    if isinstance(number, bool) or not isinstance(number, int) or number < least:
        raise MemlibError(f"{name} must be a whole number, {least} or more, not {number!r}.")
    if number > most:
        raise MemlibError(f"{name} must be at most {most}, not {number}.")


def check_settings(split: str, seed: int, days: int) -> None:
    if split not in SPLITS:
        raise MemlibError(f"split must be 'train', 'dev' or 'test', not {split!r}.")
    check_whole("seed", seed, 0)
    check_whole("days", days, 2, 3650)


def draw_life(index: int, split: Split = "train", *, seed: int = 0, days: int = 60) -> Life:
    """The events that matter in the life of user `index`. Users 2i and 2i + 1 get opposite tastes."""
    check_whole("index", index, 0)
    check_settings(split, seed, days)
    user, pair = f"{split}-{seed}-{index:03}", f"{split}-{seed}-pair{index // 2:03}"
    rng, shared = Random(user), Random(pair)
    talks = sorted(rng.sample(range(days), min(days, max(4, days // 3))))

    def some(usual: int) -> int:
        """A short history has less in it, and a long one only more distractors."""
        return max(1, round(usual * min(1, days / 60)))

    facts = topics_of("fact", split)
    people = rng.sample([topic for topic in facts if topic.person], 2)
    changing = rng.sample([topic for topic in facts if topic.change], some(3))
    rest = [topic for topic in facts if topic not in people + changing]
    rng.shuffle(rest)
    events = draw_links(people, rng.choice(topics_of("link", split)), talks, rng)
    for topic in changing:
        events += draw_change(topic, talks, rng)
    for asked in ["fact"] * some(5) + [None] * some(2):
        topic = rest.pop()
        value, explicit = rng.choice(topic.values), rng.random() > IMPLIED
        events.append(Event(rng.choice(talks), "state", topic.name, value, explicit=explicit, asked=asked))

    tastes = topics_of("taste", split)
    choices = {topic.name: tuple(shared.sample(topic.values, 2)) for topic in shared.sample(tastes, some(4))}
    for name, options in choices.items():
        side = (shared.randrange(2) + index) % 2
        value, polarity = (options[side], 1) if rng.random() < 0.6 else (options[1 - side], -1)
        events += draw_taste(name, value, polarity, "preference", talks, rng)
    for topic in rng.sample([topic for topic in tastes if topic.name not in choices], some(4)):
        events += draw_taste(topic.name, rng.choice(topic.values), rng.choice([1, -1]), None, talks, rng)
    for number, topic in enumerate(rng.sample(topics_of("concern", split), some(4))):
        events += draw_concern(topic, "date" if number < 2 else None, talks, rng)

    rng.shuffle(events)
    events.sort(key=lambda event: event.day)
    styles = rng.sample(["formal", "casual"] * len(talks), len(talks))
    pronoun = rng.choice(["her", "his"])
    name = rng.choice(bank("people")[split][pronoun])
    unsaid = tuple(topic.name for topic in rest[:4])
    return Life(
        user, pair, name, pronoun, split, days, dict(zip(talks, styles, strict=True)), tuple(events), choices, unsaid
    )


def draw_change(topic: Topic, talks: list[int], rng: Random) -> list[Event]:
    """A fact, and on a later day its new value."""
    before, after = sorted(rng.sample(talks, 2))
    old, new = rng.sample(topic.values, 2)
    first = Event(before, "state", topic.name, old, explicit=rng.random() > IMPLIED)
    return [first, Event(after, "update", topic.name, new, earlier=first, asked="update")]


def draw_links(people: list[Topic], link: Topic, talks: list[int], rng: Random) -> list[Event]:
    """Each person is introduced, and later named. They share the link, so one hop leaves two candidates."""
    events = []
    for person, value in zip(people, rng.sample(link.values, len(people)), strict=True):
        before, after = sorted(rng.sample(talks, 2))
        who = rng.choice(person.values)
        first = Event(before, "state", person.name, who, explicit=rng.random() > IMPLIED)
        events += [first, Event(after, "state", link.name, value, who=who, earlier=first, asked="two_hop")]
    return events


def draw_taste(topic: str, value: str, polarity: int, asked: str | None, talks: list[int], rng: Random) -> list[Event]:
    """A taste that ends with this polarity. One in four starts as its opposite."""
    taste = Event(rng.choice(talks), "state", topic, value, polarity, rng.random() > IMPLIED, asked=asked)
    if rng.random() > 0.25:
        return [taste]
    before, after = sorted(rng.sample(talks, 2))
    first = replace(taste, day=before, polarity=-polarity, asked=None)
    return [first, replace(taste, day=after, act="update", explicit=True, earlier=first)]


def draw_concern(topic: Topic, asked: str | None, talks: list[int], rng: Random) -> list[Event]:
    """A passing trouble. Most are over within three sessions."""
    day = rng.choice(talks)
    first = Event(day, "state", topic.name, rng.choice(topic.values), days_ago=rng.randrange(2), asked=asked)
    soon = [later for later in talks if later > day][:3]
    if not soon or rng.random() < 0.3:
        return [first]
    return [first, Event(rng.choice(soon), "resolve", topic.name, first.value, earlier=first)]


# Step 2: bury the events that matter among repeats, hard negatives and small talk.


def add_distractors(life: Life) -> Life:
    """The same life with more events, none of which changes an answer or its evidence."""
    rng, talks = life.random("distractors"), list(life.sessions)
    events = list(life.events)

    def quiet_day(after: int = -1) -> int:
        """Filling the emptiest session first leaves none of them silent."""
        days = [day for day in talks if day > after]
        return min(rng.sample(days, len(days)), key=lambda day: sum(event.day == day for event in events))

    def some(found: list[Event], usual: int) -> list[Event]:
        return rng.sample(found, min(len(found), max(1, usual * len(talks) // 20)))

    # Only what no question rests on is repeated, so the evidence for an answer is always complete.
    built_on = [event.earlier for event in life.events]
    early = [e for e in life.events if e.day < talks[-1] and topics()[e.topic or ""].kind in ("fact", "taste")]
    for event in some([e for e in early if not e.asked and e not in built_on], 4):
        events.append(replace(event, day=quiet_day(event.day), act="repeat", explicit=True, earlier=event))
    for event in some([e for e in early if e.act == "state"], 5):
        events.append(Event(quiet_day(event.day), "small_talk", event.topic))

    spoken = list(dict.fromkeys(event.topic for event in life.events))
    pool = [
        t for kind in ("fact", "taste", "concern") for t in topics_of(kind, life.split) if t.name not in life.unsaid
    ]
    own = [topic for topic in pool if topic.name in spoken]
    near = [topics()[name] for name in life.unsaid[::2]]
    near += [rng.choice(own if rng.random() < 0.6 else pool) for _ in range(len(talks) * 9 // 10)]
    for topic in near:
        events.append(hard_negative(topic, quiet_day(), life, rng))
    for _ in range(len(talks) * 7 // 10):
        events.append(Event(quiet_day(), "small_talk"))

    rng.shuffle(events)
    return replace(life, events=tuple(sorted(events, key=lambda event: event.day)))


def hard_negative(topic: Topic, day: int, life: Life, rng: Random) -> Event:
    """An event in the vocabulary of a statement that says nothing about the user."""
    acts = ["other_person", "other_person"]
    if topic.kind == "taste":
        acts += ["hypothetical", "question", "ask_opinion", "ask_opinion"]
    elif topic.kind == "concern":
        acts += ["hypothetical"]
    elif topic.change:  # nobody daydreams about having a sister called Ines
        acts += ["hypothetical", "question"]
    value = rng.choice(topic.rivals(*(event.value for event in life.events if event.topic == topic.name)))
    act = rng.choice(acts)
    polarity = rng.choice([1, -1]) if topic.kind == "taste" and act == "other_person" else None
    return Event(day, act, topic.name, value, polarity, days_ago=rng.randrange(2) if topic.kind == "concern" else 0)


# Step 4: ask about a life. Answers come from the events, never from the sentences.


def ask_about(event: Event, life: Life) -> Question:
    """The question that this event answers, without an id."""
    topic, value = topics()[event.topic or ""], event.value or ""
    question = Question("", "", life.end, event.asked or "", value, (life.turn_id(event),))
    if event.asked == "preference":
        options = life.choices[topic.name]
        text = Random(f"{life.pair}/{topic.name}").choice(CHOICES).format(*options)
        answer = value if event.polarity == 1 else options[1 - options.index(value)]
        return replace(question, text=text, answer=answer, options=options)
    text = life.random(f"ask/{topic.name}").choice(topic.questions)
    if event.asked == "date":
        began = START + timedelta(days=event.day - event.days_ago)
        return replace(question, text=fill(text, value), answer=spell_date(began))
    if event.asked == "two_hop" and event.earlier:
        text = text.format(who=topics()[event.earlier.topic or ""].subject)
        question = replace(question, evidence=(life.turn_id(event.earlier), *question.evidence))
    return replace(question, text=text, rivals=topic.rivals(value))


def ask_questions(life: Life) -> tuple[Question, ...]:
    """Ask the same life that was worded: adding distractors renumbers the turns."""
    # By topic, so that two mirrored users get their choices in the same order.
    asked = sorted((event for event in life.events if event.asked), key=lambda event: event.topic or "")
    questions = [ask_about(event, life) for event in asked]
    for name in life.unsaid:
        text = life.random(f"ask/{name}").choice(topics()[name].questions)
        questions.append(Question("", text, life.end, "never_said", None, rivals=topics()[name].values))
    questions.sort(key=lambda question: CATEGORIES.index(question.category))
    return tuple(replace(question, id=f"{life.user}:q{number:02}") for number, question in enumerate(questions))

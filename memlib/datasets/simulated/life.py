"""Step 1: decide what is true of a user, and on which day they tell it."""

from dataclasses import replace
from random import Random

from memlib.datasets.simulated.phrases import Topic, bank, topics_of
from memlib.datasets.simulated.records import SPLITS, Event, Life, Split
from memlib.errors import MemlibError

IMPLIED = 0.35  # the share of first statements that are only implied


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

"""Step 2: bury the events that matter among repeats, near misses and small talk."""

from dataclasses import replace
from random import Random

from memlib.datasets.simulated.phrases import Topic, topics, topics_of
from memlib.datasets.simulated.records import Event, Life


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
        events.append(near_miss(topic, quiet_day(), life, rng))
    for _ in range(len(talks) * 7 // 10):
        events.append(Event(quiet_day(), "small_talk"))

    rng.shuffle(events)
    return replace(life, events=tuple(sorted(events, key=lambda event: event.day)))


def near_miss(topic: Topic, day: int, life: Life, rng: Random) -> Event:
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

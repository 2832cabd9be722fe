"""Step 3: turn each event into what the user says, what the assistant answers, and the truth of both."""

import re
from dataclasses import replace
from datetime import timedelta

from memlib.datasets.simulated.phrases import Topic, bank, fill, topics
from memlib.datasets.simulated.records import SPLITS, START, Event, Life, SimulatedUser, Store, Truth
from memlib.memory import Turn

STORES: dict[str, Store] = {"fact": "fact", "link": "fact", "taste": "preference", "concern": "working"}


def frame_kind(event: Event) -> str:
    """The table of wordings.toml that words this event."""
    if event.topic is None:
        return "small_talk"
    kind, liking = topics()[event.topic].kind, "like" if event.polarity == 1 else "dislike"
    if event.act == "state" and kind == "taste":
        return liking if event.explicit else f"{liking}_hint"
    return {
        "state": "concern" if kind == "concern" else "fact" if event.explicit else "hint",
        "update": f"now_{liking}" if kind == "taste" else "update",
        "resolve": "resolved",
        "repeat": "repeat",
        "other_person": "other_concern" if kind == "concern" else "other",
        "hypothetical": f"if_{kind}",
        "question": f"ask_{kind}",
        "ask_opinion": "opinion",
        "small_talk": "aside",
    }[event.act]


def third_person(phrase: str, pronoun: str, *, conjugate: bool = True) -> str:
    """From "have my doubts" to "has her doubts"."""
    verb, _, rest = phrase.partition(" ")
    if conjugate:
        verb = {"have": "has", "go": "goes"}.get(verb, f"{verb}s")
    return re.sub(r"\bmy\b", pronoun, f"{verb} {rest}")


def slots(event: Event, topic: Topic, split: str) -> dict[str, str]:
    """The phrases that a frame may use."""
    value = event.value or ""
    claim, change = fill(topic.claim, value, event.who), fill(topic.change, value)
    if topic.kind == "taste":
        claim = f"{'love' if event.polarity == 1 else 'dislike'} {value}"
    return {
        "do": claim,
        "did": claim if topic.kind == "concern" else change,
        "ended": change,
        "hint": fill(topic.hints[SPLITS.index(split)], value) if topic.hints else "",
        "thing": value,
        "doing": f"{topic.verb} {value}".strip(),
        "subject": topic.subject,
        "day": "yesterday" if event.days_ago else "today",
    }


def statement(event: Event, life: Life) -> str:
    """What an event that matters says, in one canonical sentence."""
    topic = topics()[event.topic or ""]
    words = slots(event, topic, life.split)
    if event.act == "resolve":
        ended = re.sub(r"\bI\b|\bmy\b", lambda m: life.name + ("'s" if m[0] == "my" else ""), words["ended"], count=1)
        text = re.sub(r"\bmy\b", life.pronoun, ended)
        return f"{text[0].upper()}{text[1:]}."
    if topic.kind == "taste":
        return f"{life.name} {'likes' if event.polarity == 1 else 'dislikes'} {event.value}."
    return f"{life.name} {third_person(words['do'], life.pronoun, conjugate=topic.kind != 'concern')}."


def word_event(event: Event, life: Life) -> tuple[tuple[str, Truth], tuple[str, Truth]]:
    """The user's sentence and the assistant's reply, each with its truth. `event` is one of `life.events`."""
    kind, style, position = frame_kind(event), life.sessions[event.day], life.position(event)
    frames = (bank("small_talk") if kind == "small_talk" else bank("wordings")[kind])[life.split][style]
    frames = frames + bank("more_wordings")[kind][style] if life.varied else frames
    # Frames are dealt from a shuffled deck, so a user repeats one only after using them all.
    dealt = sum(frame_kind(e) == kind and life.sessions[e.day] == style for e in life.events[:position])
    number = life.random(f"{kind}/{style}").sample(range(len(frames)), len(frames))[dealt % len(frames)]
    wording = f"{kind}/{life.split}/{style}/{number}"
    truth = Truth(event.matters, event.act, style, wording, event.explicit, topic=event.topic)
    reply_truth = Truth(False, "reply", style, f"reply/{kind}")
    if event.topic is None:
        return (frames[number][0], truth), (frames[number][1], reply_truth)

    topic, rng = topics()[event.topic], life.random(f"words/{position}")
    words = slots(event, topic, life.split)
    if event.act == "other_person":
        pronoun = rng.choice(["her", "his"])
        words["other"] = rng.choice(bank("people")["others"][pronoun])
        words["does"] = third_person(words["do"], pronoun)
        words["did"] = third_person(words["did"], pronoun, conjugate=False)
    if event.act == "ask_opinion":
        truth = replace(truth, act="question")
        reply_truth = replace(reply_truth, act="assistant_opinion", topic=event.topic, value=event.value, polarity=1)
    else:
        truth = replace(truth, value=event.value, polarity=event.polarity, about=words.get("other", event.who) or None)
    if event.matters:
        earlier = life.turn_id(event.earlier) if event.earlier else None
        truth = replace(
            truth,
            store=STORES[topic.kind],
            statement=statement(event, life),
            replaces=earlier if event.act in ("update", "resolve") else None,
            repeats=earlier if event.act == "repeat" else None,
        )
    reply = topic.reply if event.act == "state" else ""
    reply = reply or rng.choice(bank("replies")[kind.removesuffix("_hint")])
    return (frames[number].format(**words), truth), (reply.format(**words), reply_truth)


def word_life(life: Life) -> SimulatedUser:
    """The whole conversation, with no questions yet."""
    turns: list[Turn] = []
    truths = {}
    for session, day in enumerate(life.sessions, start=1):
        rng = life.random(f"clock/{day}")
        time = START + timedelta(days=day, hours=rng.randint(12, 20), minutes=rng.randrange(60))
        for event in (event for event in life.events if event.day == day):
            for speaker, (text, truth) in zip((life.name, "assistant"), word_event(event, life), strict=True):
                turns.append(Turn(f"{life.user}:t{len(turns):03}", speaker, text, time, str(session)))
                truths[turns[-1].id] = truth
                time += timedelta(seconds=rng.randint(10, 60))
    return SimulatedUser(life.user, tuple(turns), (), life.split, life.pair, name=life.name, truths=truths)

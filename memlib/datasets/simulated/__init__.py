"""Simulated users, whose truth we know: a life is drawn, and then put into words."""

import re
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from difflib import SequenceMatcher

from memlib.datasets.simulated.life import (
    CATEGORIES,
    SPLITS,
    START,
    Event,
    Life,
    SimulatedUser,
    Split,
    Store,
    Topic,
    Truth,
    add_distractors,
    ask_questions,
    bank,
    check_settings,
    check_whole,
    draw_life,
    fill,
    is_held_out,
    topics,
)
from memlib.memory import MemlibError, Turn, one_line

__all__ = [
    "CATEGORIES", "START", "Event", "Life", "SimulatedUser", "Topic", "Truth", "add_distractors", "ask_questions",
    "draw_life", "is_held_out", "objection", "paraphrase", "simulate", "topics", "word_event", "word_life",
]  # fmt: skip

STORES: dict[str, Store] = {"fact": "fact", "link": "fact", "taste": "preference", "concern": "working"}

NEAR_DUPLICATE = 0.85  # the share of words that two texts have in the same order

# A rewrite must have one of a group's words if, and only if, the original has.
MARKERS = {
    "date changed": r"yesterday|last night",
    "negation changed": r"not|no|never|cannot|nothing|nobody|neither|without|\w+n't",
    "person changed": r"i|me|my|mine|myself",
}
UNREAL = r"if|suppose|imagine|pretend|assume|dream\w*|daydream\w*|whether|story|line|another life|just say"
AVERSION = r"hat(e|es|ed)|dislik\w+|detest\w*|loath\w+|aversion|dread|distaste|unbearable|avoid|regret\w*|sick|tired"
OTHERS = r"(my|our|a) (cousin|friend|neighbou?r|colleague|mother|father|sister|brother|wife|husband|partner)"


# Step 3: turn each event into what the user says, what the assistant answers, and the truth of both.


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
    """The phrases that a template may use."""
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
    templates = (bank("small_talk") if kind == "small_talk" else bank("wordings")[kind])[life.split][style]
    templates = templates + bank("more_wordings")[kind][style] if life.varied else templates
    # Templates are dealt from a shuffled deck, so a user repeats one only after using them all.
    dealt = sum(frame_kind(e) == kind and life.sessions[e.day] == style for e in life.events[:position])
    number = life.random(f"{kind}/{style}").sample(range(len(templates)), len(templates))[dealt % len(templates)]
    wording = f"{kind}/{life.split}/{style}/{number}"
    truth = Truth(event.matters, event.act, style, wording, event.explicit, topic=event.topic)
    reply_truth = Truth(False, "reply", style, f"reply/{kind}")
    if event.topic is None:
        return (templates[number][0], truth), (templates[number][1], reply_truth)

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
    return (templates[number].format(**words), truth), (reply.format(**words), reply_truth)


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


# An optional last step: let a language model reword the user's turns, without changing what is true.


def has(pattern: str, text: str) -> bool:
    return re.search(rf"\b(?:{pattern})\b", text.replace("’", "'"), re.IGNORECASE) is not None


def near_duplicate(first: str, second: str) -> bool:
    words = [re.findall(r"\w+", text.lower()) for text in (first, second)]
    return SequenceMatcher(None, words[0], words[1], autojunk=False).ratio() >= NEAR_DUPLICATE


def objection(original: str, rewrite: str, truth: Truth) -> str | None:
    """Why a rewrite cannot stand for the original, or None. It compares words, so it is no proof of meaning."""

    def differs(pattern: str) -> bool:
        return has(pattern, original) != has(pattern, rewrite)

    rivals = topics()[truth.topic].rivals(truth.value) if truth.topic else ()
    faults = {
        "empty or rambling": not has(r"\w+", rewrite) or len(rewrite.split()) > 2 * len(original.split()) + 5,
        # In the same case, because an answer must appear literally in its evidence.
        "value lost": truth.value is not None and not re.search(rf"\b{re.escape(truth.value)}\b", rewrite),
        "rival introduced": any(differs(re.escape(rival)) for rival in rivals),
        "other person changed": differs(re.escape(truth.about)) if truth.about else differs(OTHERS),
        **{fault: differs(pattern) for fault, pattern in MARKERS.items()},
        "day changed": differs("today") or differs("tomorrow"),
        "question changed": ("?" in original) != ("?" in rewrite),
        "supposition changed": (truth.matters or truth.act == "hypothetical") and differs(UNREAL),
        "polarity changed": truth.polarity is not None and differs(AVERSION),
        "near-duplicate": near_duplicate(original, rewrite),
    }
    return next((fault for fault, found in faults.items() if found), None)


def paraphrase(user: SimulatedUser, rewrite: Callable[[list[str]], list[str]]) -> SimulatedUser:
    """Send the user's own turns to `rewrite` in one batch, and keep each rewrite that meets no objection."""
    spoken = [turn for turn in user.turns if turn.role == "user"]
    rewrites = rewrite([turn.text for turn in spoken])
    if not isinstance(rewrites, list | tuple) or [isinstance(text, str) for text in rewrites] != [True] * len(spoken):
        raise MemlibError(f"rewrite must return a list of {len(spoken)} strings, one for each text that it is given.")
    kept: dict[str, str] = {}
    for turn, text in zip(spoken, map(one_line, rewrites), strict=True):
        sound = objection(turn.text, text, user.truths[turn.id]) is None
        if sound and not any(near_duplicate(text, other) for other in kept.values()):
            kept[turn.id] = text
    return replace(
        user,
        turns=tuple(replace(turn, text=kept.get(turn.id, turn.text)) for turn in user.turns),
        truths={key: replace(truth, paraphrased=True) if key in kept else truth for key, truth in user.truths.items()},
    )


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

"""What the companion is tuned on: supportive dialogue, and SFT examples in answering from memory or declining."""

import re
from collections.abc import Iterator, Sequence
from datetime import timedelta
from random import Random

from memlib.datasets import Question
from memlib.datasets.dialogues import Dialogue
from memlib.datasets.simulated import START, SimulatedUser, Truth, topics
from memlib.datasets.simulated.life import fill
from memlib.memory import Entry, Recall
from memlib.methods.memorybank import HEADINGS, MemoryBank
from memlib.methods.memorybank.companion import ANSWER_OPENING, CONFIRM, DECLINE, RECALLED
from memlib.models.adapters import Example
from memlib.models.reader import Reader

CLAIMS = ("Remember when I told you that I {}?", "Did I mention that I {}?", "I {}, as you know. Do you remember?")
SECOND_PERSON = {"am": "are", "was": "were", "my": "your", "me": "you", "I": "you"}


def recall_of(portrait: str, entries: Sequence[Entry]) -> Recall:
    """A recall laid out as MemoryBank's own, around a given portrait."""
    headings = HEADINGS["en"]
    lines = [headings["portrait"] + portrait] * bool(portrait) + [headings["memories"]] * bool(portrait and entries)
    return Recall(entries, "\n".join(lines + [entry.line for entry in entries]))


def dialogue_example(dialogue: Dialogue, reader: Reader) -> Example:
    rng = Random(dialogue.message)
    today = START + timedelta(days=rng.randrange(30, 365))
    entries = [Entry("", text, "exchange", today - timedelta(days=rng.randrange(1, 30))) for text in dialogue.memories]
    return Example(
        reader.prepare(dialogue.message, recall_of(dialogue.portrait, entries), today).prompt, dialogue.reply
    )


def memory_examples(user: SimulatedUser, reader: Reader) -> list[Example]:
    """Questions over what MemoryBank really recalls. The reply answers if the evidence is there, and else declines.

    A fact is drilled twice, with and without its evidence, or the model learns to decline by the question's topic.
    """
    bank, rng = MemoryBank(), Random(user.user)
    bank.observe(user.turns)
    tastes = [truth.statement or "" for truth in user.truths.values() if truth.store == "preference"]
    examples = []
    for question in user.questions:
        for message, reply in _exchanges(question, user, rng):
            ranked = bank.recall(message, now=question.time, k=3 * RECALLED).entries
            shown = {turn for entry in ranked[:RECALLED] for turn in entry.sources}
            # With only a stale value, one hop or half of a choice in view, no reply is plainly right.
            cases = [(ranked, reply)] if shown.issuperset(question.evidence) else []
            if question.category in ("fact", "update"):
                topic = user.truths[question.evidence[0]].topic
                telling = {id for id, truth in user.truths.items() if truth.matters and truth.topic == topic}
                cases.append(([entry for entry in ranked if telling.isdisjoint(entry.sources)], DECLINE))
            portrait = " ".join(rng.sample(tastes, 2)) if rng.random() < 0.5 else ""
            for entries, wanted in cases:
                reading = reader.prepare(message, recall_of(portrait, entries[:RECALLED]), question.time)
                examples.append(Example(reading.prompt, wanted))
    return examples


def _exchanges(question: Question, user: SimulatedUser, rng: Random) -> Iterator[tuple[str, str]]:
    """The question with its reply and, for one fact in four, a claim about it to confirm or deny."""
    with_claim = rng.random() < 0.25
    if question.answer is None:
        topic = next(topic for topic in topics().values() if question.text in topic.questions)
        if any(truth.topic == topic.name for truth in user.truths.values()):  # a hard negative: the hard kind
            yield question.text, DECLINE
        if with_claim:
            yield rng.choice(CLAIMS).format(fill(topic.claim, rng.choice(topic.values))), DECLINE
    elif question.category == "date":
        yield question.text, f"That was on {question.answer}."
    elif question.category == "preference":
        if with_claim:
            yield question.text, f"From what you've told me, I'd go with {question.answer}."
    else:
        truth = user.truths[question.evidence[-1]]
        told = re.sub(r"\b(am|was|my|me|I)\b", lambda word: SECOND_PERSON[word[0]], _claim(truth, question.answer))
        yield question.text, f"{ANSWER_OPENING} {told}."
        if with_claim and question.category == "fact":
            value = rng.choice([question.answer, rng.choice(question.rivals)])
            verdict = CONFIRM if value == question.answer else DECLINE
            yield rng.choice(CLAIMS).format(_claim(truth, value)), f"{verdict} {ANSWER_OPENING} {told}."


def _claim(truth: Truth, value: str) -> str:
    return fill(topics()[truth.topic or ""].claim, value, truth.about or "")

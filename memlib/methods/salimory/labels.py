"""The right line for each ask, by a simulated user's truth."""

import re
from collections.abc import Mapping

from memlib.datasets.records import Question
from memlib.datasets.simulated import Truth, topics
from memlib.datasets.simulated.phrases import fill
from memlib.memory import Turn
from memlib.methods.salimory.grammar import Ask
from memlib.methods.salimory.stores import Note
from memlib.metrics import mentions


def true_note(turn: Turn, truth: Truth) -> Note:
    """For a turn that matters: the thing liked or disliked, or the clause that tells the news."""
    topic, value = topics()[truth.topic or ""], truth.value or ""
    if truth.store == "preference":
        return Note(turn, "likes" if truth.polarity == 1 else "dislikes", value)
    clauses = (fill(phrase, value, truth.about or "") for phrase in (topic.claim, topic.change, *topic.hints))
    clause = max((clause for clause in clauses if clause in turn.text), key=len)
    words = max(re.findall(rf"(?:\bI (?:\w+ )?)?{re.escape(clause)}", turn.text), key=len)
    worry = "over" if truth.act == "resolve" else "worry" + " yesterday" * ("yesterday" in turn.text.lower())
    return Note(turn, "fact" if truth.store == "fact" else worry, words)


def is_sound(note: Note, truth: Truth) -> bool:
    """Whether the turn matters, and the note has its label and its value."""
    return truth.matters and note.label == true_note(note.turn, truth).label and mentions(note.words, truth.value or "")


def true_line(ask: Ask, truths: Mapping[str, Truth], question: Question) -> str | None:
    """None where an earlier stage has left no right answer, or none that the prompt gives away."""
    if ask.step in ("keep", "note"):
        turn = ask.about[0].turn
        if ask.step == "keep":
            return "keep" if truths[turn.id].matters else "drop"
        return true_note(turn, truths[turn.id]).line if truths[turn.id].matters else None
    if ask.step == "link":
        old, new = (truths[note.turn.id] for note in ask.about)
        if old.topic != new.topic:
            return "add"
        if not all(is_sound(note, truths[note.turn.id]) for note in ask.about):
            return None
        follows = ask.about[0].turn.id in (new.replaces, new.repeats)
        return ("retire" if new.act == "update" else "merge") if follows else "add"
    note = ask.about[1]
    truth = truths[note.turn.id]
    if note.turn.id in question.evidence or (truth.act == "resolve" and truth.replaces in question.evidence):
        return "use" if is_sound(note, truth) else None
    # A stale note, or a near miss that was kept, looks just like the answer.
    is_lookalike = truth.topic in {truths[id].topic for id in question.evidence} or truth.value in question.rivals
    return None if is_lookalike else "skip"

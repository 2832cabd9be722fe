"""The lines that the roles may say, and the prompts that ask for them."""

from dataclasses import dataclass, field
from typing import Any

STAGES = ("filter", "file", "compose")
STORES = ("fact", "preference", "working")
STORE_OF = {
    "fact": "fact", "likes": "preference", "dislikes": "preference",
    "worry": "working", "worry yesterday": "working", "over": "working",
}  # fmt: skip

# The examples are read once, however many prompts follow them, and they give an untrained model a fair start.
READ = """Keep what speakers really tell about their own lives. Drop the rest.
Said: Well, I teach maths. => keep => fact: I teach maths
Said: My aunt loves figs. => drop
Said: I can't abide figs. => keep => dislikes: figs
Said: What if I kept bees? => drop
Said: Oh no, I bent my key. => keep => worry: I bent my key
Said:"""
LINK = """Does the new note add to the old, merge with it, or retire it?
Old: likes: figs New: dislikes: figs Match: 9 => retire
Old: fact: I teach maths New: fact: I keep bees Match: 2 => add
Old: worry: I bent my key New: over: my key is mended Match: 7 => merge
Old:"""
USE = """Use a note only if it answers the question.
Question: What do I teach? Note: fact: I keep bees Match: 1 => skip
Question: Figs or plums for me? Note: dislikes: figs Match: 7 => use
Question:"""


@dataclass(frozen=True)
class Ask:
    """A prompt and its grammar: the line is one of `options`, and then a run of words from any `quote`."""

    step: str  # keep, note, link or use
    prompt: str
    options: tuple[str, ...]
    quote: str = ""
    about: tuple[Any, ...] = field(default=(), compare=False)  # what is being decided, for rewards and displays

    @property
    def stage(self) -> str:
        return {"keep": "filter", "use": "compose"}.get(self.step, "file")


@dataclass(frozen=True)
class Decision:
    ask: Ask
    line: str


def keep_ask(said: Any) -> Ask:
    return Ask("keep", f"{READ} {said.text} =>", ("keep", "drop"), about=(said,))


def note_ask(said: Any) -> Ask:
    labels = tuple(f"{label}:" for label in STORE_OF)
    return Ask("note", f"{READ} {said.text} => keep =>", labels, said.text, (said,))


def link_ask(old: Any, new: Any, cosine: float) -> Ask:
    prompt = f"{LINK} {old.line} New: {new.line} {_match(cosine)} =>"
    return Ask("link", prompt, ("add", "merge", "retire"), about=(old, new))


def use_ask(query: str, note: Any, cosine: float) -> Ask:
    return Ask("use", f"{USE} {query} Note: {note.line} {_match(cosine)} =>", ("use", "skip"), about=(query, note))


def _match(cosine: float) -> str:
    """The search shows its score, as one digit. What to make of it is up to the model."""
    return f"Match: {min(9, max(0, int(10 * cosine)))}"

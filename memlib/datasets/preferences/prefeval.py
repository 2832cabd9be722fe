"""PrefEval (Zhao et al. 2025, CC BY-NC 4.0): a preference, then filler, then a request with four options."""

from datetime import timedelta
from pathlib import Path
from random import Random
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from memlib.datasets.public import FILES, fetch, parse_json, read_text
from memlib.datasets.records import Conversation, Question
from memlib.datasets.simulated import START
from memlib.errors import MemlibError
from memlib.memory import Turn

STATED, IMPLIED, FILLER = "mcq_options", "implicit_preference/choice-based", "filtered_inter_turns.json"


class _Stated(BaseModel):
    preference: str
    question: str
    classification_task_options: Annotated[list[str], Field(min_length=2)]  # the right one comes first


class _Choice(BaseModel):
    query: str
    assistant_options: str
    user_selection: str
    assistant_acknowledgment: str


class _Implied(BaseModel):
    conversation: _Choice


class _Message(BaseModel):
    role: Literal["user", "assistant"]
    content: str


class _Filler(BaseModel):
    conversation: list[_Message]


def load_prefeval(form: str = "stated", filler: int = 0, folder: str | Path | None = None) -> list[Conversation]:
    """One conversation for each item, with its options shuffled. `form` is "stated", or "implied" by a choice.

    `filler` unrelated turns, the same for every item, come between the preference and the request.
    """
    if form not in ("stated", "implied"):
        raise MemlibError(f"form must be 'stated' or 'implied', not {form!r}.")

    def read(name: str, shape: type) -> list:
        path = Path(folder) / name if folder else fetch(f"prefeval/{name}")
        return parse_json(read_text(path), list[shape], path, "a PrefEval file")  # type: ignore[valid-type]

    between = [(one.role, one.content) for chat in read(FILLER, _Filler) for one in chat.conversation]
    if not 0 <= filler <= len(between):
        raise MemlibError(f"filler must be from 0 to {len(between)} turns, not {filler}.")
    listed = (Path(folder) / STATED).glob("*.json") if folder else (Path(name) for name in FILES if STATED in name)
    conversations = []
    for topic in sorted(listed):
        items = read(f"{STATED}/{topic.name}", _Stated)
        openings = [[("user", item.preference)] for item in items]
        if form == "implied":
            choices = (item.conversation.model_dump().values() for item in read(f"{IMPLIED}/{topic.name}", _Implied))
            openings = [list(zip(("user", "assistant") * 2, texts, strict=True)) for texts in choices]
        if len(openings) != len(items):
            raise MemlibError(f"The two files named {topic.name} must hold the same items, in the same order.")
        for number, (item, opening) in enumerate(zip(items, openings, strict=True)):
            conversations.append(_conversation(f"{topic.stem}-{number}", item, opening, between[:filler], form))
    return conversations


def _conversation(
    user: str, item: _Stated, opening: list[tuple[str, str]], filler: list[tuple[str, str]], form: str
) -> Conversation:
    turns = tuple(Turn(f"t{n}", *said, START + timedelta(seconds=n)) for n, said in enumerate(opening + filler))
    options = item.classification_task_options
    shuffled, evidence = tuple(Random(user).sample(options, len(options))), ("t0" if form == "stated" else "t2",)
    question = Question(
        f"{form}/{len(filler)}", item.question, START + timedelta(hours=1), form, options[0], evidence, shuffled
    )
    return Conversation(user, turns, (question,))

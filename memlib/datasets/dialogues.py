"""Loaders for written dialogue: labelled human speech, PrefEval, and supportive exchanges."""

import re
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from random import Random
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from memlib.datasets import Conversation, Question
from memlib.datasets.preferences import Utterance
from memlib.datasets.public import FILES, fetch, parse_json, parse_json_lines, read_table, read_text
from memlib.datasets.simulated import START
from memlib.memory import MemlibError, Turn, one_line
from memlib.paths import DATA

CCPE_LABELS = {"ENTITY_PREFERENCE": 1, "OTHER": 0}
MSC_FILES = {"dev": "valid", "test": "test"}

STATED, IMPLIED, FILLER = "mcq_options", "implicit_preference/choice-based", "filtered_inter_turns.json"

COUNSEL_COLUMNS = ["questionTitle", "questionText", "answerText", "split"]
COUNSEL_SPLITS = {"train": "train", "val": "dev", "test": "test"}


# Turns that people wrote or spoke: CCPE, Multi-Session Chat and OASST1.


def load_ccpe(split: str = "test", path: str | Path | None = None) -> list[Utterance]:
    """Spoken turns about films, labelled for Radlinski et al. (2019, CC BY 4.0). Every fifth dialogue is "dev"."""
    _check_split(split)
    path = path or fetch("ccpe/CCPE.txt")
    turns, dialogue, before = [], 0, ""
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if not line.strip():
            continue
        fields = [field.strip() for field in line.split("\t")]
        if len(fields) < 3 or fields[0] not in ("USER", "SYSTEM") or not fields[2].startswith(("ENTITY_", "OTHER")):
            raise MemlibError(f"{path}, line {number}: expected USER or SYSTEM, a text and a label, between tabs.")
        speaker, text, label = *fields[:2], CCPE_LABELS.get(fields[2].partition("+")[0])
        if speaker == "SYSTEM":
            before = text
        elif text == "OVERALL":  # the rating that ends a dialogue
            dialogue, before = dialogue + 1, ""
        elif label is not None and (dialogue % 5 == 0) == (split == "dev"):
            turns.append(Utterance(text, label, f"d{dialogue}", before))
    if not dialogue:
        raise MemlibError(f"{path} holds no dialogue: each ends with a row whose text is OVERALL.")
    return turns


class _Said(BaseModel):
    text: str
    persona_text: str = ""


class _Chat(BaseModel):
    dialog: list[_Said]


def load_msc(split: str = "test", path: str | Path | None = None) -> list[Utterance]:
    """First sessions of Multi-Session Chat (Xu et al. 2022). Its crowd workers marked any personal fact."""
    _check_split(split)
    path = path or fetch(f"msc/session_1/{MSC_FILES[split]}.txt")
    return [
        Utterance(
            said.text, int(bool(said.persona_text.strip())), f"d{number}", chat.dialog[place - 1].text * (place > 0)
        )
        for number, chat in enumerate(parse_json_lines(path, _Chat, "a Multi-Session Chat file"))
        for place, said in enumerate(chat.dialog)
    ]


class _Thread(BaseModel):
    input: Annotated[str, Field(pattern="### Human:")]
    output: str
    lang: str


def load_oasst1(path: str | Path | None = None) -> list[Conversation]:
    """English threads by OpenAssistant's volunteers, as the QLoRA authors packed them (MIT)."""
    threads = parse_json_lines(path or fetch("oasst1/oa_questions.jsonl"), _Thread, "a file of OASST1 threads")
    conversations = []
    for number, thread in enumerate(thread for thread in threads if thread.lang == "en"):
        parts = re.split(r"### (Human|Assistant):", thread.input + thread.output)[1:]
        turns = [
            Turn(f"t{place}", speaker.lower(), text.strip(), START + timedelta(minutes=place))
            for place, (speaker, text) in enumerate(zip(parts[::2], parts[1::2], strict=True))
        ]
        conversations.append(Conversation(f"thread-{number}", tuple(turns), (), "train"))
    return conversations


def _check_split(split: str) -> None:
    if split not in ("dev", "test"):
        raise MemlibError(f"split must be 'dev' or 'test', not {split!r}. Nothing is trained on this data.")


# PrefEval (Zhao et al. 2025, CC BY-NC 4.0): a preference, then filler, then a request with four options.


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


# Supportive dialogue to tune a companion on: the project's own set, and CounselChat.


@dataclass(frozen=True)
class Dialogue:
    """A message and a supportive reply, with what the companion knew when it replied."""

    split: str
    message: str
    reply: str
    portrait: str = ""
    memories: tuple[str, ...] = ()


def load_supportive() -> list[Dialogue]:
    """300 model-written exchanges."""
    path = DATA / "supportive.jsonl"
    lines = filter(str.strip, read_text(path).split("\n"))
    return [parse_json(line, Dialogue, path, "a file of dialogues") for line in lines]


def load_counsel_chat(path: str | Path | None = None) -> list[Dialogue]:
    """Therapists' answers, collected by Bertagnolli (2020, MIT). The columns that name people are never loaded."""
    path = path or fetch("counsel_chat/20200325_counsel_chat.csv")
    rows = read_table(path, dict.fromkeys(COUNSEL_COLUMNS, str), "CounselChat").map(one_line).to_numpy()
    if unknown := {split for *_, split in rows} - set(COUNSEL_SPLITS):
        raise MemlibError(f"{path}: the split {min(unknown)!r} is none of {', '.join(COUNSEL_SPLITS)}.")
    return [
        Dialogue(COUNSEL_SPLITS[split], f"{title} {text}".strip(), reply) for title, text, reply, split in rows if reply
    ]

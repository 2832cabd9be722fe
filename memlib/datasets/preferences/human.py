"""Turns that people wrote or spoke: CCPE, Multi-Session Chat and OASST1."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from memlib.datasets.preferences.utterances import Utterance
from memlib.datasets.public import fetch, parse_json_lines, read_text
from memlib.datasets.records import Conversation
from memlib.datasets.simulated import START
from memlib.errors import MemlibError
from memlib.memory import Turn

CCPE_LABELS = {"ENTITY_PREFERENCE": 1, "OTHER": 0}
MSC_FILES = {"dev": "valid", "test": "test"}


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

"""Supportive dialogue to tune a companion on: the project's own set, and CounselChat."""

from dataclasses import dataclass
from pathlib import Path

from memlib.datasets.public import fetch, parse_json, read_table, read_text
from memlib.errors import MemlibError
from memlib.memory import one_line
from memlib.paths import DATA

COUNSEL_COLUMNS = ["questionTitle", "questionText", "answerText", "split"]
COUNSEL_SPLITS = {"train": "train", "val": "dev", "test": "test"}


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

"""Eight long, model-written conversations with labelled questions: the development data of `Hybrid`."""

import tomllib
from datetime import timedelta
from pathlib import Path

from memlib.datasets.records import Conversation, Question
from memlib.memory import Turn
from memlib.paths import DATA


def talks() -> list[Conversation]:
    """Six are between two people, and two between a user and an assistant. Unlike simulated users, they run on."""
    return [_talk(path) for path in sorted((DATA / "talks").glob("*.toml"))]


def _talk(path: Path) -> Conversation:
    written, turns = tomllib.loads(path.read_text(encoding="utf-8")), []
    for number, session in enumerate(written["sessions"], start=1):
        for line in session["turns"].strip().splitlines():
            id, said = line.split(" ", 1)
            speaker, text = said.split(": ", 1)
            turns.append(Turn(id, speaker, text, session["time"], str(number)))
    asked_at = turns[-1].time + timedelta(days=1)
    questions = [
        Question(f"q{number}", text, asked_at, kind, answer or None, tuple(evidence.split()))
        for number, (kind, text, answer, evidence) in enumerate(written["questions"])
    ]
    return Conversation(path.stem, tuple(turns), tuple(questions), "dev")

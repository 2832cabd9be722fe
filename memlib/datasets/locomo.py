"""LoCoMo (Maharana et al. 2024, CC BY-NC 4.0): ten long conversations between two people, with questions."""

import json
import re
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from memlib.datasets.public import fetch, parse_json, read_text
from memlib.datasets.records import Benchmark, Conversation, Question
from memlib.errors import MemlibError
from memlib.memory import Turn
from memlib.metrics import declines, words

CATEGORIES = {"1": "multi-hop", "2": "temporal", "3": "open-domain", "4": "single-hop", "5": "adversarial"}
ADVERSARIAL = "5"
DEVELOPMENT = ("conv-26", "conv-30")
TIME_FORMAT = "%I:%M %p on %d %B, %Y"


class _Turn(BaseModel):
    dia_id: str
    speaker: str
    text: str
    blip_caption: str | None = None


class _Question(BaseModel):
    question: str
    category: int = Field(ge=1, le=5)
    evidence: list[str]
    answer: str | int | float | None = None
    adversarial_answer: str | int | float | None = None


class _Sample(BaseModel):
    """Leaves out the observations and summaries: they are annotations, which no method may read."""

    sample_id: str
    conversation: dict[str, Any]
    qa: list[_Question]


def load_locomo(path: str | Path | None = None) -> Benchmark:
    path = path or fetch("locomo/locomo10.json")
    samples = parse_json(read_text(path), list[_Sample], path, "a LoCoMo file")
    repairs: Counter[str] = Counter()
    conversations = []
    for sample in samples:
        turns = _turns(sample, path)
        asked_at = max(turn.time for turn in turns) + timedelta(days=1)
        ids = {turn.id for turn in turns}
        questions = [_question(f"q{n}", raw, asked_at, ids, repairs) for n, raw in enumerate(sample.qa)]
        split = "dev" if sample.sample_id in DEVELOPMENT else "test"
        conversations.append(Conversation(sample.sample_id, tuple(turns), tuple(questions), split))
    return Benchmark(str(path), tuple(conversations), dict(repairs))


def _turns(sample: _Sample, path: str | Path) -> list[Turn]:
    turns = []
    sessions = [key for key in sample.conversation if re.fullmatch(r"session_\d+", key)]
    for session in sorted(sessions, key=lambda key: int(key.removeprefix("session_"))):
        place, written = f"{path}, {sample.sample_id}, {session}", sample.conversation.get(f"{session}_date_time")
        try:
            time = datetime.strptime(str(written).strip(), TIME_FORMAT)
        except ValueError:
            raise MemlibError(f"{place}: the time {written!r} is not like '1:56 pm on 8 May, 2023'.") from None
        for raw in parse_json(json.dumps(sample.conversation[session]), list[_Turn], place, "a list of turns"):
            photo = f" [shares {raw.blip_caption}]" if raw.blip_caption else ""
            turns.append(Turn(raw.dia_id, raw.speaker, raw.text + photo, time, session))
    if not turns:
        raise MemlibError(f"{path}: {sample.sample_id} has no turns.")
    return turns


def _question(id: str, raw: _Question, time: datetime, turn_ids: set[str], repairs: Counter[str]) -> Question:
    # The released labels include "D8:6; D9:17", "D:11:26" and "D30:05".
    named = [f"D{int(a)}:{int(b)}" for a, b in re.findall(r"D:?(\d+):(\d+)", " ".join(raw.evidence))]
    evidence = tuple(id for id in dict.fromkeys(raw.evidence + named) if id in turn_ids)
    repairs["questions with malformed or dangling evidence"] += not turn_ids.issuperset(raw.evidence)
    repairs["questions with no evidence"] += not raw.evidence
    repairs["numeric answers turned into text"] += isinstance(raw.answer, int | float)
    category = str(raw.category)
    answer = None if category == ADVERSARIAL else "" if raw.answer is None else str(raw.answer)
    # "Not sure, but <the trap>" is wrong too. A trap that a refusal would itself contain cannot count against it.
    trap = str(raw.adversarial_answer or "") if category == ADVERSARIAL else ""
    rivals = () if declines(trap) or words(trap) in ([], ["no"]) else (trap,)
    return Question(id, raw.question, time, category, answer, evidence, rivals=rivals)

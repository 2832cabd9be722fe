"""LongMemEval (Wu et al. 2025, MIT): each question comes with its own history of sessions with an assistant."""

import re
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from memlib.datasets.public import parse_json, read_text
from memlib.datasets.records import Benchmark, Conversation, Question
from memlib.errors import MemlibError
from memlib.memory import Turn

ABSTENTION = "abstention"


class _Message(BaseModel):
    role: Literal["user", "assistant"]
    content: str
    has_answer: bool = False


class _Record(BaseModel):
    """Leaves out the session ids, whose names give away which sessions hold the answer."""

    question_id: str
    question_type: str
    question: str
    answer: str | int | float
    question_date: str
    haystack_dates: list[str]
    haystack_sessions: list[list[_Message]]


def read_longmemeval(path: str | Path) -> Benchmark:
    repairs: Counter[str] = Counter()
    records = parse_json(read_text(path), list[_Record], path, "a LongMemEval file")
    conversations = [_conversation(record, f"{path}, {record.question_id}", repairs) for record in records]
    return Benchmark(str(path), tuple(conversations), dict(repairs))


def _conversation(record: _Record, place: str, repairs: Counter[str]) -> Conversation:
    if len(record.haystack_dates) != len(record.haystack_sessions):
        raise MemlibError(f"{place}: haystack_dates and haystack_sessions differ in length.")
    times, turns, evidence = [_time(written, place) for written in record.haystack_dates], [], []
    for session, (time, messages) in enumerate(zip(times, record.haystack_sessions, strict=True), start=1):
        for number, message in enumerate(messages, start=1):
            turns.append(Turn(f"{session}.{number}", message.role, message.content, time, str(session)))
            evidence += [turns[-1].id] * message.has_answer
    dated = _time(record.question_date, place)
    asked = max([dated, *times])  # or the memory would rightly hide part of the history
    is_unanswerable = record.question_id.endswith("_abs")
    repairs["questions moved to after their last session"] += asked != dated
    repairs["questions with no evidence"] += not evidence and not is_unanswerable
    if is_unanswerable:
        question = Question(record.question_id, record.question, asked, ABSTENTION, None)
    else:
        question = Question(
            record.question_id, record.question, asked, record.question_type, str(record.answer), tuple(evidence)
        )
    return Conversation(record.question_id, tuple(turns), (question,))


def _time(written: str, place: str) -> datetime:
    try:
        return datetime.strptime(re.sub(r"\(\w+\)", "", written).strip(), "%Y/%m/%d %H:%M")
    except ValueError:
        raise MemlibError(f"{place}: the time {written!r} is not like '2023/05/30 (Tue) 08:08'.") from None

"""Conversations with questions: LoCoMo, LongMemEval, MemoryBank's data, and the project's own talks."""

import csv
import hashlib
import json
import re
import tomllib
from collections import Counter
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from memlib.datasets import Benchmark, Conversation, Question
from memlib.datasets.public import fetch, parse_json, parse_json_lines, read_text
from memlib.memory import MemlibError, Turn
from memlib.metrics import declines, words
from memlib.paths import DATA

CATEGORIES = {"1": "multi-hop", "2": "temporal", "3": "open-domain", "4": "single-hop", "5": "adversarial"}
ADVERSARIAL = "5"
DEVELOPMENT = ("conv-26", "conv-30")
TIME_FORMAT = "%I:%M %p on %d %B, %Y"

ABSTENTION = "abstention"

SUFFIXES = {"en": "en", "zh": "cn"}
LABELS = DATA / "labels" / "memorybank_probing.csv"
# The labels go by position, so they hold only for the questions and turns that have these digests.
LABELLED = {"5d10d70ede2018d1": "en", "e31d40435c264302": "zh"}


# LoCoMo (Maharana et al. 2024, CC BY-NC 4.0): ten long conversations between two people, with questions.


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


# LongMemEval (Wu et al. 2025, MIT): each question comes with its own history of sessions with an assistant.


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
    for session, (began, messages) in enumerate(zip(times, record.haystack_sessions, strict=True), start=1):
        for number, message in enumerate(messages, start=1):
            turns.append(Turn(f"{session}.{number}", message.role, message.content, began, str(session)))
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


# MemoryBank's released data (Zhong et al. 2023, MIT): 15 users and 100 probing questions, in two languages.
# The questions come without answers. Their evidence, in data/labels, is model-labelled.


class _Exchange(BaseModel):
    query: str
    response: str


class _User(BaseModel):
    """Leaves out the released summaries and portraits: writing those is the method's job."""

    history: dict[date, list[_Exchange]]


def load_memorybank(language: str = "en") -> Benchmark:
    if language not in SUFFIXES:
        raise MemlibError(f"Unknown language {language!r}. Choose from {', '.join(SUFFIXES)}.")
    fetch(f"memorybank/probing_questions_{SUFFIXES[language]}.jsonl")
    return read_memorybank(fetch(f"memorybank/memory_bank_{SUFFIXES[language]}.json"))


def read_memorybank(path: str | Path) -> Benchmark:
    """A file of histories, such as memory_bank_en.json, with probing_questions_en.jsonl beside it."""
    users = parse_json(read_text(path), dict[str, _User], path, "a MemoryBank file")
    probes = Path(path).with_name(f"probing_questions_{Path(path).stem.rpartition('_')[2]}.jsonl")
    asked: dict[str, list[str]] = {}
    for line in parse_json_lines(probes, dict[str, list[str]], "a file of probing questions"):
        for name, texts in line.items():
            asked.setdefault(name.strip(), []).extend(text.strip() for text in texts)
    histories = {name.strip(): _dialogue_turns(name.strip(), user) for name, user in users.items()}
    if strangers := [name for name in asked if not histories.get(name)]:
        raise MemlibError(f"{probes} asks about {strangers[0]!r}, who has no history in {path}.")

    content = [(asked.get(name), [(turn.id, turn.line) for turn in turns]) for name, turns in histories.items()]
    language = LABELLED.get(hashlib.sha256(repr(content).encode()).hexdigest()[:16])
    labels = {
        (int(row["user"]), int(row["question"])): row["evidence"].split()
        for row in csv.DictReader(read_text(LABELS).splitlines())
        if row["language"] == language
    }
    conversations = []
    for number, (name, turns) in enumerate(histories.items()):
        questions = []
        for place, text in enumerate(asked.get(name, [])):
            evidence = tuple(f"{exchange}/{part}" for exchange in labels.get((number, place), []) for part in "qr")
            questions.append(Question(f"q{place}", text, turns[-1].time + timedelta(days=1), "probing", "", evidence))
        conversations.append(Conversation(f"user-{number:02}", turns, tuple(questions)))
    repairs = {
        "names with stray spaces": sum(name != name.strip() for name in users),
        "questions with no evidence": sum(not one.evidence for user in conversations for one in user.questions),
    }
    return Benchmark(str(path), tuple(conversations), repairs, language or "en")


def _dialogue_turns(name: str, user: _User) -> tuple[Turn, ...]:
    return tuple(
        Turn(f"{day}/{number}/{part}", speaker, text.strip(), datetime.combine(day, time(12)), str(day))
        for day, exchanges in sorted(user.history.items())
        for number, exchange in enumerate(exchanges)
        for part, speaker, text in (("q", name, exchange.query), ("r", "assistant", exchange.response))
    )


# Eight long, model-written conversations with labelled questions: the development data of `Hybrid`.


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


# Opening a benchmark file of any kind that the workbook knows.


def read_benchmark(path: str | Path) -> Benchmark:
    """LoCoMo and LongMemEval are JSON lists. MemoryBank's data is a JSON object of users, each with a history."""
    text = read_text(path)
    if '"haystack_sessions"' in text:
        return read_longmemeval(path)
    return read_memorybank(path) if text.lstrip().startswith("{") and '"history"' in text else load_locomo(path)

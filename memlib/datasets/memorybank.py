"""MemoryBank's released data (Zhong et al. 2023, MIT): 15 users and 100 probing questions, in two languages.

The questions come without answers. Their evidence, in data/labels, is model-labelled.
"""

import csv
import hashlib
from datetime import date, datetime, time, timedelta
from pathlib import Path

from pydantic import BaseModel

from memlib.datasets.public import fetch, parse_json, parse_json_lines, read_text
from memlib.datasets.records import Benchmark, Conversation, Question
from memlib.errors import MemlibError
from memlib.memory import Turn
from memlib.paths import DATA

SUFFIXES = {"en": "en", "zh": "cn"}
LABELS = DATA / "labels" / "memorybank_probing.csv"
# The labels go by position, so they hold only for the questions and turns that have these digests.
LABELLED = {"5d10d70ede2018d1": "en", "e31d40435c264302": "zh"}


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
    histories = {name.strip(): _turns(name.strip(), user) for name, user in users.items()}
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


def _turns(name: str, user: _User) -> tuple[Turn, ...]:
    return tuple(
        Turn(f"{day}/{number}/{part}", speaker, text.strip(), datetime.combine(day, time(12)), str(day))
        for day, exchanges in sorted(user.history.items())
        for number, exchange in enumerate(exchanges)
        for part, speaker, text in (("q", name, exchange.query), ("r", "assistant", exchange.response))
    )

"""MemoryBank (Zhong et al., arXiv 2305.10250): exchanges, daily summaries and a portrait."""

import re
from calendar import isleap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime

import numpy as np

from memlib.memory import Entry, MemlibError, Recall, Turn, first, instant, one_line
from memlib.methods.memorybank.forgetting import Forgetting, Trace, retention
from memlib.methods.stored import LEAST_BYTES_TO_DESCRIBE, LINE_CHARACTERS, Condenser, Job, StoredMemory, Task
from memlib.models.encoder import Encoder
from memlib.models.loading import CHAT_MODEL, ENCODERS
from memlib.store import StorePath, exclusive
lazy from memlib.models.language import LanguageModel, Prompt

__all__ = ["Forgetting", "MemoryBank", "Trace", "retention"]

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH = (
    r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b\.?"
)
DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?\b"
YEAR = r"(?:,?\s+(?P<year>\d{4})\b)?"
SPELLINGS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"\b{MONTH}\s+(?:the\s+)?{DAY}{YEAR}",
        rf"\b{DAY}\s+(?:of\s+)?{MONTH}{YEAR}",
        r"(?<!\d)(?P<year>\d{4})-(?P<month>\d{2})-(?P<day>\d{2})(?!\d)",
        r"(?:(?P<year>\d{4})\s*年\s*)?(?P<month>\d{1,2})\s*月\s*(?P<day>\d{1,2})(?!\d)",
    )
]

INSTRUCTIONS = {
    "en": {
        "daily_summary": "Summarise the events and key information in this conversation in two sentences.",
        "global_summary": "Summarise the main events in these daily summaries in two sentences.",
        "daily_note": "From these messages, describe {name}'s personality, interests and mood in one sentence.",
        "portrait": "From these daily notes, describe {name}'s personality and interests in one sentence.",
        "opening": "{name} is",
        "summary_opening": "They talked about",
    },
    "zh": {
        "daily_summary": "请用两句话总结这段对话中的事件和关键信息。",
        "global_summary": "请用两句话概括这些每日总结中的主要事件。",
        "daily_note": "请根据这些消息，用一句话描述{name}的性格、兴趣和心情。",
        "portrait": "请根据这些每日记录，用一句话描述{name}的性格和兴趣。",
        "opening": "{name}是",
        "summary_opening": "他们谈到了",
    },
}

HEADINGS = {
    "en": {"portrait": "Portrait: ", "global_summary": "Past events: ", "memories": "Memories:"},
    "zh": {"portrait": "用户画像：", "global_summary": "过往事件：", "memories": "相关记忆："},
}


# Finding the days that a question names, in English or Chinese.


def named_days(query: str, today: date) -> set[date]:
    """A day with no year is its latest occurrence. 03/04 is left alone: it could be March or April."""
    days = set()
    for match in (match for spelling in SPELLINGS for match in spelling.finditer(query)):
        month = int(match["month"]) if match["month"].isdigit() else MONTHS.index(match["month"][:3].lower()) + 1
        day = int(match["day"])
        year = int(match["year"] or today.year - ((month, day) > (today.month, today.day)))
        while not match["year"] and (month, day) == (2, 29) and not isleap(year):
            year -= 1
        try:
            days.add(date(year, month, day))
        except ValueError:
            continue
    return days


# Writing MemoryBank's summaries, notes and portraits.


class ModelWriter(Condenser):
    """As in the paper: a language model writes."""

    def __init__(self, model: LanguageModel, language: str = "en") -> None:
        super().__init__(model)
        self._wording = INSTRUCTIONS[language]

    def prompt(self, task: Task) -> Prompt:
        text, instruction = "\n".join(task.lines), self._wording[task.kind].format(name=task.name)
        if task.name:
            return Prompt(f"{text}\n\n{instruction}", opening=self._wording["opening"].format(name=task.name))
        # Left to open its own reply, a small model often carries the conversation on.
        return Prompt(text, system=instruction, opening=self._wording["summary_opening"])


class QuotingWriter:
    """Quotes the two most typical lines. The default for Chinese, in which the small models write nonsense."""

    name = "quotes"
    lost_parts = 0

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder

    def write(self, tasks: Sequence[Task]) -> list[str]:
        return [self._quote([line for text in task.lines for line in text.splitlines()]) for task in tasks]

    def _quote(self, lines: Sequence[str]) -> str:
        vectors = self._encoder.encode(lines)
        typical = sorted((vectors @ vectors.mean(0)).argsort()[-2:])
        return "\n".join(lines[row][:LINE_CHARACTERS] + "…" * (len(lines[row]) > LINE_CHARACTERS) for row in typical)


# MemoryBank's storage and retrieval: exchanges, summaries, a portrait and the three-part prompt.


def exchanges(day: Sequence[Turn]) -> list[list[Turn]]:
    """Pair each user turn with the other speaker's reply. A turn with no partner stands alone."""
    pairs: list[list[Turn]] = []
    for turn in day:
        opener = pairs[-1][0] if pairs and len(pairs[-1]) == 1 else None
        if opener and opener.role == "user" and opener.speaker != turn.speaker and opener.session == turn.session:
            pairs[-1].append(turn)
        else:
            pairs.append([turn])
    return pairs


class MemoryBank(StoredMemory):
    """With its defaults, the method as published, with nothing hidden by forgetting.

    `model` writes the summaries. `date_search` is our addition: entries from a day that the query names come first.
    """

    kind = "exchange"
    searched_kinds: tuple[str, ...] = ("exchange", "daily_summary")
    group = staticmethod(exchanges)

    def __init__(
        self,
        store: StorePath = None,
        user: str = "default",
        *,
        language: str = "en",
        model: LanguageModel | str | None = None,
        encoder: Encoder | str | None = None,
        forgetting: Forgetting | None = None,
        date_search: bool = False,
    ) -> None:
        if language not in ENCODERS:
            raise MemlibError(f"Unknown language {language!r}. Choose from {', '.join(ENCODERS)}.")
        self.language, self.forgetting, self.date_search = language, forgetting or Forgetting(), date_search
        self.format_failures = 0
        encoder = encoder if isinstance(encoder, Encoder) else Encoder(encoder or ENCODERS[language])
        self.writer: ModelWriter | QuotingWriter = QuotingWriter(encoder)
        if model is not None or language == "en":
            model = model if isinstance(model, LanguageModel) else LanguageModel(model or CHAT_MODEL)
            self.writer = ModelWriter(model, language)
        super().__init__(store, user, encoder, scope=f"memorybank {language} {self.writer.name}")

    @exclusive
    def recall(self, query: str, *, now: datetime, k: int = 5) -> Recall:
        hits = first(self._retrieve(query, now), k)
        headings = HEADINGS[self.language]
        # The overviews lead because the reader cuts from the end, and the last memory matters least.
        lines = [
            headings[entry.kind] + one_line(entry.text)
            for entry in sorted(self._overviews.values(), key=lambda entry: entry.id, reverse=True)
            if instant(entry.time) <= instant(now)
        ]
        lines += [headings["memories"]] * bool(lines and hits) + [entry.line for entry in hits]
        return Recall(tuple(hits), "\n".join(lines))

    def _retrieve(self, query: str, now: datetime) -> Iterator[Entry]:
        hits = (hit for hit in self._search(query, now) if not self.forgetting.has_faded(self.trace(hit), now))
        if self.date_search and (days := named_days(query, now.date())):
            return iter(sorted(hits, key=lambda hit: hit.time.date() not in days))
        return hits

    @exclusive
    def reinforce(self, recall: Recall, *, now: datetime) -> None:
        """The recall was used: each of its entries gains one in strength, and its clock restarts."""
        with self._writing():
            used = [self._entries[entry.id] for entry in recall.entries if entry.id in self._entries]
            self._store.add_uses(self._scope, used, now)
            for entry in used:
                self._recalls[entry.id] += (now,)

    def trace(self, entry: Entry) -> Trace:
        return Trace(entry.id, entry.time, self._recalls.get(entry.id, ()))

    @exclusive
    def entries(self, *, now: datetime) -> list[Entry]:
        """A searched entry's `score` is its retention. Notes and overviews do not fade."""
        return [
            replace(
                entry,
                score=self.forgetting.retention(self.trace(entry), now),
                status="faded" if self.forgetting.has_faded(self.trace(entry), now) else "active",
            )
            if entry.kind in self.searched_kinds
            else replace(entry, score=1.0)
            for entry in super().entries(now=now)
        ]

    @exclusive
    def consolidate(self, *, now: datetime) -> None:
        """Write what is missing or out of date. `format_failures` counts what the model failed to write."""
        self._catch_up()
        self.format_failures = self.writer.lost_parts = 0
        self.format_failures += self._condense(self.writer.write, list(self._daily_jobs(now)))
        self.format_failures += self._condense(self.writer.write, list(self._overview_jobs()))
        self.format_failures += self.writer.lost_parts

    def _daily_jobs(self, now: datetime) -> Iterator[Job]:
        for day in sorted(self._days):
            turns = [turn for turn in self._days[day] if instant(turn.time) <= instant(now)]
            notes: list[Job] = []
            for name in dict.fromkeys(turn.speaker for turn in turns if turn.role == "user"):
                own = [turn for turn in turns if turn.speaker == name and turn.role == "user"]
                if sum(len(turn.text.encode()) for turn in own) >= LEAST_BYTES_TO_DESCRIBE:
                    notes.append(Job(f"daily_note:{day}:{name}", Task("daily_note", _lines(own), name), own))
            if notes:
                yield from [Job(f"daily_summary:{day}", Task("daily_summary", _lines(turns)), turns), *notes]

    def _overview_jobs(self) -> Iterator[Job]:
        turns = {turn.id: turn for day in self._days.values() for turn in day}
        groups: dict[tuple[str, str], list[Entry]] = defaultdict(list)
        for entry in sorted(self._entries.values(), key=lambda entry: instant(entry.time)):
            if entry.kind == "daily_summary":
                groups["global_summary", ""].append(entry)
            elif entry.kind == "daily_note":
                groups["portrait", turns[entry.sources[0]].speaker].append(entry)
        for (kind, name), parts in groups.items():
            task = Task(kind, tuple(part.text for part in parts), name)
            yield Job(f"{kind}:{name}", task, [turns[id] for part in parts for id in part.sources])

    def _load(self) -> None:
        self._overviews: dict[str, Entry] = {}
        self._recalls: dict[str, tuple[datetime, ...]] = defaultdict(tuple)
        for id, time in self._store.uses(self._scope):
            self._recalls[id] += (time,)
        super()._load()

    def _hold(self, entries: Sequence[Entry], vectors: np.ndarray) -> None:
        super()._hold(entries, vectors)
        self._overviews |= {entry.id: entry for entry in entries if entry.kind in ("portrait", "global_summary")}


def _lines(turns: Sequence[Turn]) -> tuple[str, ...]:
    return tuple(turn.line for turn in turns)


# Living through a recorded conversation, so that its memories strengthen as they would in use.


def replay(bank: MemoryBank, turns: Iterable[Turn], k: int = 3) -> None:
    """Each user turn is first a query, whose k results are reinforced, and is then stored."""
    for turn in sorted(turns, key=lambda turn: instant(turn.time)):
        if turn.role == "user":
            bank.reinforce(bank.recall(turn.text, now=turn.time, k=k), now=turn.time)
        bank.observe([turn])

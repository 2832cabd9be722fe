"""MemoryBank's storage and retrieval: exchanges, summaries, a portrait and the three-part prompt."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

import numpy as np

from memlib.errors import MemlibError
from memlib.memory import Entry, Recall, Turn, instant, one_line
from memlib.methods.condensing import LEAST_BYTES_TO_DESCRIBE, Job, Task
from memlib.methods.memorybank.dates import named_days
from memlib.methods.memorybank.forgetting import Forgetting, Trace
from memlib.methods.memorybank.summaries import ModelWriter, QuotingWriter
from memlib.methods.stored import StoredMemory
from memlib.models.encoder import Encoder
from memlib.models.language import LanguageModel
from memlib.models.scales import CHAT_MODEL, ENCODERS
from memlib.sequences import first
from memlib.store import StorePath, exclusive

HEADINGS = {
    "en": {"portrait": "Portrait: ", "global_summary": "Past events: ", "memories": "Memories:"},
    "zh": {"portrait": "用户画像：", "global_summary": "过往事件：", "memories": "相关记忆："},
}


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

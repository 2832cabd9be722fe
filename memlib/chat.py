"""Talking to any memory."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from uuid import uuid4

from memlib.memory import Entry, MemlibError, Memory, Recall, Turn, call_optional, instant, on_either_clock, one_line
from memlib.models.language import privately
from memlib.models.reader import Reader
from memlib.models.thoughts import without_thoughts
from memlib.store import Store


@dataclass(frozen=True)
class Exchange:
    """A message, its reply, and all that the reply was written from."""

    message: str
    now: datetime
    recalled: tuple[Entry, ...]
    shown: tuple[Entry, ...]  # those that fitted in the prompt
    prompt: str
    tokens: int
    reply: str = ""
    stored: tuple[str, ...] = ()  # the ids of its two turns, for `forget`


class Chat:
    """Each message is answered from the memory alone: the model sees no transcript."""

    def __init__(
        self, memory: Memory, reader: Reader, *, name: str = "user", k: int = 3, store: Store | None = None
    ) -> None:
        """`store` also gets each exchange: for a memory that keeps nothing on disk itself."""
        self.memory, self.reader, self.name, self.k, self._store = memory, reader, name, k, store
        self._spoken: list[datetime] = []

    def say(self, message: str, day: date, *, remember: bool = True) -> Exchange:
        *_, finished = self.stream(message, day, remember=remember)
        return finished

    def stream(self, message: str, day: date, *, remember: bool = True) -> Iterator[Exchange]:
        """The exchange as its reply grows. With `remember=False`, the memory is neither read nor written."""
        if not message.strip():
            raise MemlibError("Type a message first.")
        now, recall = day if isinstance(day, datetime) else self._next_moment(day), Recall()
        if remember:
            # Only days that are over are summarised, or every message would rewrite today's summary.
            midnight = datetime.combine(day, time.min, now.tzinfo)
            with privately():
                call_optional(self.memory, "consolidate", now=midnight - timedelta.resolution)
                recall = self.memory.recall(message, now=on_either_clock(now), k=self.k)
        reading = self.reader.prepare(message, recall, now)
        prompt = self.reader.model.render(reading.prompt)
        if reading.prompt.soft_prompt is not None:
            prompt = f"[{len(reading.prompt.soft_prompt)} soft tokens]{prompt}"
        ids = (uuid4().hex, uuid4().hex)
        stored = ids if remember else ()
        exchange = Exchange(message, now, tuple(recall.entries), reading.shown, prompt, reading.tokens, stored=stored)
        for piece in self.reader.stream(reading):
            exchange = replace(exchange, reply=(exchange.reply + piece).lstrip())
            yield exchange
        if not (answer := without_thoughts(exchange.reply)).strip():
            raise MemlibError("The model gave no answer, so nothing was stored. Say it again, or in other words.")
        if answer != exchange.reply:
            yield (exchange := replace(exchange, reply=answer))
        if remember:
            asked = Turn(ids[0], self.name, message, now)
            in_prompt = (Entry.from_turns([asked]), *reading.shown, *self._overviews(recall, now))
            turns = [asked, Turn(ids[1], "assistant", exchange.reply, now, written_from=in_prompt)]
            with privately():
                self.memory.observe(turns)
            if self._store:
                self._store.add_turns(turns)
            call_optional(self.memory, "reinforce", replace(recall, entries=reading.shown), now=now)
            self._spoken.append(now)

    def _overviews(self, recall: Recall, now: datetime) -> list[Entry]:
        """What the context holds beside the recalled entries, such as a portrait."""
        if recall.context in ("", Recall.of(recall.entries).context):
            return []
        held, recalled = call_optional(self.memory, "entries", now=now) or [], {entry.id for entry in recall.entries}
        return [entry for entry in held if entry.id not in recalled and one_line(entry.text) in recall.context]

    def _next_moment(self, day: date) -> datetime:
        """Noon, or just after the last thing said that day, so that all of the day so far can be recalled."""
        # An evening in the west is already tomorrow in UTC.
        held = call_optional(self.memory, "entries", now=datetime.combine(day, time.max) + timedelta(hours=12)) or []
        said = [moment for moment in (*(entry.time for entry in held), *self._spoken) if moment.date() <= day]
        return max([datetime.combine(day, time(12)), *said], key=instant) + timedelta(seconds=1)

"""A person's own chats, from the files that chat programs and spreadsheets write, into a store and out again."""

import hashlib
import io
import json
import re
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from memlib.datasets.chats.exports import as_shown, export_format
from memlib.datasets.chats.rows import (
    FORMATS,
    HIDDEN_REASONING,
    Message,
    Skipped,
    csv_messages,
    list_messages,
    local_times,
    read_time,
    row_messages,
    settle_order,
    zone_named,
)
from memlib.memory import SURROGATE, MemlibError, Turn, instant, usual_role
from memlib.paths import progress, user_path
from memlib.store import Marks, Store, StorePath
lazy from memlib.echoes import Echoes

MOST_CHARACTERS = 1_000_000
ALREADY_STORED, GIVEN_TWICE, ERASED = "already stored", "given twice", "erased earlier"
UNNAMED_USERS = {"user", "human", "me", "you"}
ALSO_PEOPLE = {"claude", "bard", "gemma", "llama", "mistral", "kimi", "siri", "alexa"}

MOST_BYTES = 2_000_000_000
MOST_EXPANSION, ANY_EXPANSION_BYTES = 200, 50_000_000  # real exports expand about tenfold
CONVERSATIONS = re.compile(r"(?:^|/)conversations(?:-\d+)?\.json$")
INNER_ZIP = re.compile(r"(?:^|/)conversations[^/]*\.zip$", re.IGNORECASE)  # as OpenAI's Privacy Portal packs it
JSON_START = re.compile(r'\s*(?:\{|\[\s*(?:[][{"]|$))')
NESTING = ("mapping", "chat_messages", "messages", "chat", "history")  # fields that hold a conversation
EXPORTED = ("id", "speaker", "text", "time", "session")


@dataclass(frozen=True)
class Report:
    imported: int
    reasons: dict[str, int]  # what was skipped, and why
    undated: int  # turns that took their conversation's time, or the file's

    @property
    def skipped(self) -> int:
        return sum(self.reasons.values())

    def __str__(self) -> str:
        lines = [f"Imported {self.imported:,} turns. Skipped {self.skipped:,}{':' if self.reasons else '.'}"]
        lines += [f"{count:>7,}  {reason}" for reason, count in self.reasons.items()]
        undated = f"{self.undated:,} turns have no time. They are dated by their conversation, or by the file."
        return "\n".join(lines + [undated] * bool(self.undated))


@dataclass(frozen=True, slots=True)
class Found:
    """A turn of a file, before it is known whether its id is free."""

    turn: Turn
    message: Message
    is_dated: bool

    @property
    def spare_id(self) -> str:
        """For a row whose own id names another turn. It is the same in every import."""
        minute = instant(self.turn.time) // 60 if self.is_dated else None
        return f"{self.turn.id}-{_digest(self.turn.session, minute, self.turn.line)[:8]}"

    def is_same_as(self, other: Turn) -> bool:
        """Given that the ids agree. A spreadsheet that is saved again may have lost its seconds."""
        return self.message.id is None or (
            other.line in (self.turn.line, replace(self.turn, text=_whole(self.message.text)).line)
            and (other.session == self.turn.session or None in (other.session, self.turn.session))
            and (not self.is_dated or abs(instant(other.time) - instant(self.turn.time)) < 60)
        )

    def is_marked(self, erased: set[bytes]) -> bool:
        """A row's own id says little alone: the next sheet may count from 1 again."""
        marks, spare = Marks.of(self.turn), Marks.of(replace(self.turn, id=self.spare_id))
        signs = [marks.by_time_and_words] if self.is_dated else [marks.by_id_and_words]
        return not erased.isdisjoint([*signs, marks.by_id if self.message.id is None else spare.by_id])


def read_chats(
    path: str | Path, *, date_order: str | None = None, encoding: str | None = None, timezone: str | None = None
) -> tuple[list[Turn], Report]:
    """A file's turns, and what importing them into an empty store would report."""
    return _new_turns(*_read(path, date_order, encoding, timezone), held={}, erased=set())


def import_chats(
    path: str | Path,
    store: StorePath,
    user: str = "default",
    *,
    date_order: str | None = None,
    encoding: str | None = None,
    timezone: str | None = None,
    include_erased: bool = False,
) -> Report:
    """Store all of a file's new turns, or on any error none."""
    found, skipped = _read(path, date_order, encoding, timezone)
    with (opened := Store(store, user)).transaction():
        held = {turn.id: turn for turn in opened.turns()}
        turns, report = _new_turns(found, skipped, held, set() if include_erased else opened.erased())
        opened.add_turns(progress(turns, "Storing"))
    return report


def export_lines(store: Store) -> Iterator[str]:
    """JSON Lines, oldest first. `role` is there only where the speaker does not imply it."""
    for turn in store.turns():
        row = {name: getattr(turn, name) for name in EXPORTED} | {"time": turn.time.isoformat()}
        yield json.dumps(row if turn.role == usual_role(turn.speaker) else row | {"role": turn.role})


def _read(
    path: str | Path, date_order: str | None, encoding: str | None, timezone: str | None
) -> tuple[list[Found], Skipped]:
    path, skipped, zone = user_path(path), Skipped(), zone_named(timezone)
    messages = list(map(_within_limit, file_messages(path, encoding, skipped)))
    saved, order = datetime.fromtimestamp(int(path.stat().st_mtime), UTC), settle_order(messages, date_order)
    written = [None if one.time in (None, "") else read_time(one, order) for one in progress(messages, "Dating")]
    times, found = local_times(messages, written, order, saved, zone), []
    for message, role, id, time, own_time in zip(
        messages, _roles(messages), _ids(messages, written), times, written, strict=True
    ):
        text = as_shown(message.text) if role == "assistant" and not message.is_exact else message.text
        if text or not message.text:
            turn = Turn(id, message.speaker, _whole(text), time, message.session, role)
            found.append(Found(turn, message, is_dated=own_time is not None))
        else:
            skipped[HIDDEN_REASONING] += 1
    return found, skipped


def _new_turns(
    found: Sequence[Found], skipped: Skipped, held: Mapping[str, Turn], erased: set[bytes]
) -> tuple[list[Turn], Report]:
    gone = _erased_earlier(found, erased) if erased else set()
    taken, new, undated = dict(held), [], 0
    for position, one in enumerate(found):
        is_free = one.turn.id not in taken
        ids = [one.turn.id] if is_free and not erased else [one.turn.id, one.spare_id]
        if same := [id for id in ids if id in taken and (id != one.turn.id or one.is_same_as(taken[id]))]:
            skipped[ALREADY_STORED if same[0] in held else GIVEN_TWICE] += 1
        elif position in gone:
            skipped[ERASED] += 1
        else:
            new.append(turn := one.turn if is_free else replace(one.turn, id=one.spare_id))
            taken[turn.id] = turn
            undated += not one.is_dated
    return new, Report(len(new), dict(+skipped), undated)


def _erased_earlier(found: Sequence[Found], erased: set[bytes]) -> set[int]:
    """The positions of turns that were forgotten, and of replies that repeat them, even if they came later."""
    marked = {str(position) for position, one in enumerate(found) if one.is_marked(erased)}
    turns = [replace(one.turn, id=str(position)) for position, one in enumerate(found)] if marked else []
    erasure = Echoes(turns, {}, marked).erasure()
    return {int(turn.id) for turn in erasure.turns + erasure.replies}


def _whole(text: str) -> str:
    return SURROGATE.sub("\ufffd", text)  # an emoji that was cut in half


def _roles(messages: Sequence[Message]) -> Iterator[str]:
    """Claude is the assistant where it talks to "user", and a person among people with names."""
    people = defaultdict(set)
    for message in messages:
        if message.role != "assistant" and message.speaker.lower() not in ALSO_PEOPLE:
            people[message.session].add(message.speaker.lower())
    for message in messages:
        is_unclear = not (message.role or message.is_exact) and message.speaker.lower() in ALSO_PEOPLE
        is_assistant = is_unclear and set() < people[message.session] <= UNNAMED_USERS
        yield "assistant" if is_assistant else message.role or usual_role(message.speaker)


def _within_limit(message: Message) -> Message:
    if len(message.text) > MOST_CHARACTERS:
        raise MemlibError(f"{message.place} has a turn of over {MOST_CHARACTERS:,} characters, which is the limit.")
    return message


def _ids(messages: Sequence[Message], times: Sequence[datetime | None]) -> Iterator[str]:
    """The same message gets the same id in every later export. One with no time is known by all that led up to it."""
    seen: Counter[str] = Counter()
    latest: dict[str | None, str] = {}
    for message, time in zip(messages, times, strict=True):
        place = message.key or (instant(time) if time else latest.get(message.session))
        digest = _digest(message.session, place, message.speaker, message.text)
        seen[digest] += not message.key
        latest[message.session] = _digest(digest, seen[digest])
        yield latest[message.session] if message.id is None else message.id


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


# From a file of any known kind to its messages, within the limits on size.


def file_messages(path: Path, encoding: str | None, skipped: Skipped) -> Iterator[Message]:
    begun: Counter[str] = Counter()
    try:
        for source, data in _contents(path):
            text = data.decode(encoding or json.detect_encoding(data)).removeprefix("\ufeff")
            del data
            if path.suffix.lower() in (".csv", ".tsv") or not JSON_START.match(text):
                yield from csv_messages(text, source, skipped)
            else:
                for place, value in progress(_json_values(text, source), "Reading"):
                    yield from _json_messages(value, place, skipped, begun)
    except UnicodeDecodeError as error:
        raise MemlibError(
            f"{path} is not {error.encoding} text. Save it as UTF-8, or give --encoding, such as cp1252. {FORMATS}"
        ) from error
    except RecursionError:
        raise MemlibError(f"{path} is nested too deeply: the limit is about 900 levels.") from None
    except (OSError, LookupError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise MemlibError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def _contents(path: Path) -> Iterator[tuple[str, bytes]]:
    """A zip is never unpacked to disk, and only its conversations are read."""
    if path.suffix.lower() != ".zip" and not zipfile.is_zipfile(path):
        _check_size(path, path.stat().st_size)
        yield str(path), path.read_bytes()
        return
    with zipfile.ZipFile(path) as outer:
        inner = _members(outer, INNER_ZIP)
        _check_expansion(path, inner, packed := sum(member.compress_size for member in inner))
        archives = [outer, *(zipfile.ZipFile(io.BytesIO(_unpacked(outer, member))) for member in inner)]
        found = [(archive, member) for archive in archives for member in _members(archive, CONVERSATIONS)]
        if not found:
            raise MemlibError(f"{path} holds no conversations.json. Unpack it, or save it as CSV. {FORMATS}")
        packed += sum(member.compress_size for archive, member in found if archive is outer)
        _check_expansion(path, [member for _, member in found], packed)
        for archive, member in found:
            yield f"{path}, {member.filename}", _unpacked(archive, member)


def _members(archive: zipfile.ZipFile, name: re.Pattern[str]) -> list[zipfile.ZipInfo]:
    return sorted((one for one in archive.infolist() if name.search(one.filename)), key=lambda one: one.filename)


def _unpacked(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    with archive.open(member) as file:
        return file.read(member.file_size)


def _check_expansion(path: Path, members: list[zipfile.ZipInfo], packed: int) -> None:
    _check_size(path, size := sum(member.file_size for member in members))
    if size > max(ANY_EXPANSION_BYTES, MOST_EXPANSION * packed):
        raise MemlibError(f"{path} expands to over {MOST_EXPANSION} times its size, which is the limit.")


def _check_size(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise MemlibError(f"{path} holds {size / 1e9:.1f} GB of chats, and the limit is {MOST_BYTES / 1e9:.0f} GB.")


def _json_values(text: str, source: str) -> list[tuple[str, Any]]:
    """Conversations or single messages, from one JSON value or from JSON Lines."""
    values, decoder, blank = [], json.JSONDecoder(), re.compile(r"\s*")
    line, start, end = 1, 0, 0
    try:
        while (following := blank.match(text, end).end()) < len(text):  # type: ignore[union-attr]
            line, start = line + text.count("\n", start, following), following
            value, end = decoder.raw_decode(text, start)
            values.append((f"{source}, line {line}", value))
    except ValueError as error:
        raise MemlibError(f"{source} is not valid JSON: {error}. It may have been cut short. {FORMATS}") from error
    whole = values[0][1] if len(values) == 1 else None
    match whole:
        case {"conversations": conversations} | {"chats": {"list": conversations}}:
            whole = conversations
    if isinstance(whole, list):
        if all(isinstance(item, dict) and item.keys() >= {"role", "content"} for item in whole[:1]):
            return [(source, whole)]  # one conversation
        return [(f"{source}, item {number}", value) for number, value in enumerate(whole, start=1)]
    return values


def _json_messages(value: Any, place: str, skipped: Skipped, begun: Counter) -> Iterator[Message]:
    try:
        if isinstance(value, list):
            yield from list_messages({"messages": value}, place, skipped, begun)
        elif not value.keys().isdisjoint(NESTING) and (read := export_format(value)):
            yield from read(value, place, skipped)
        elif "messages" in value:
            yield from list_messages(value, place, skipped, begun)
        elif value.keys() - {"role"} == set(EXPORTED) and all(isinstance(value[name], str) for name in EXPORTED[:-1]):
            yield Message(place, **value, is_exact=not value["time"].endswith("Z"))  # as `export` writes it
        else:
            yield from row_messages(value, place, skipped)
    except (AttributeError, KeyError, TypeError) as error:
        fault = f"it has no {error}" if isinstance(error, KeyError) else "a field has the wrong type"
        raise MemlibError(
            f"{place} is not a conversation or a message in a known format: {fault}. {FORMATS}"
        ) from error

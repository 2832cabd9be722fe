"""Messages, the formats that give one to a row, and the times that they are written with."""

import csv
import io
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from itertools import islice
from typing import Any
from zoneinfo import ZoneInfo

from dateutil import parser

from memlib.memory import MemlibError

FORMATS = (
    "memlib reads the exports of ChatGPT, Claude, Open WebUI, LibreChat and Telegram (as JSON), "
    "OpenAI-style messages, and JSON Lines or CSV with a speaker, a text and a time."
)
Skipped = Counter[str]  # how many things were left out, by reason
HIDDEN_REASONING, TOOL_USE, NO_TEXT = "hidden reasoning", "tool call or result", "no text"
ATTACHMENT, SYSTEM = "image or other attachment", "system or hidden message"

# Each field's names, best first, without case, spaces or punctuation.
SPEAKER = ("speaker", "sender", "author", "from", "who", "name", "user", "role")
TEXT = ("text", "content", "message", "body")
TIME = ("timestamp", "datetime", "createdat", "createtime", "created", "sentat", "ts", "time", "date")
CHANGED = ("updatedat", "updatetime", "updated", "lastmodified", "modified")
SESSION = ("session", "sessionid", "conversation", "conversationid", "thread")
NEEDED = {"speaker": SPEAKER, "text": TEXT, "time": TIME}
ROLES = dict.fromkeys(["user", "human"], "user")
ROLES |= dict.fromkeys(["assistant", "ai", "model", "bot"], "assistant")
# An assistant's name, alone or with a version. Those that people have too count only with a version.
PRODUCT = re.compile(
    r"(?:(?:google|microsoft|github) )?(?:(?:chat ?)?gpt|gemini|copilot|deepseek|grok|qwen|perplexity|chatbot|meta ai"
    r"|ai assistant|(?:claude|llama|mistral|gemma|phi)(?=[ -]?\d|[ -](?:ai|opus|sonnet|haiku|large|small)\b))"
    r"(?:[ -]?\d.*|[ -](?:ai|pro|flash|opus|sonnet|haiku|large|small|[rv]\d)\b.*)?"
)
UNSEEN_ROLES = {"system": SYSTEM, "developer": SYSTEM, "tool": TOOL_USE, "function": TOOL_USE}
ROWS_ABOVE_HEADER = 50
CLOCK = re.compile(r"(?:1899-12-3[01][ T])?(\d\d?(?::\d\d.*|\.\d\d(?: ?[AaPp][Mm])?))")
STRAY_QUOTE = re.compile(r'(?:^|\t)"(?!(?:[^"\t\n]|"")*"(?:\t|\r?$))', re.MULTILINE)

DATE_ORDERS = ("dmy", "mdy", "ymd")
SHORT_DATE = re.compile(r"(?<![\d:/.-])(\d\d?) ?([/., -]) ?(\d\d?) ?\2 ?(\d{4}|\d\d)(?![\d:])")
CLEAR_DATE = re.compile(r"(?<!\d)\d{4}([/. -]) ?\d\d?\1|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
DOTTED_CLOCK = re.compile(r"(?<=\w)(,? \d\d?)\.(\d\d)(?= ?[ap]m$|$)", re.IGNORECASE)
SPREADSHEET_EPOCH = datetime(1899, 12, 30)


# Messages, and the formats that give one to a row: JSON objects, and the lines of a CSV file.


@dataclass(frozen=True, slots=True)
class Message:
    place: str  # where it is in the file, for an error
    speaker: str
    text: str
    time: Any = None  # as it was written
    session: str | None = None
    role: str = ""
    id: str | None = None  # kept as the turn's id
    key: str | None = None  # tells it from others in its session, where the format has no id fit to keep
    last_changed: Any = None  # its conversation's, which dates it if nothing else does
    is_exact: bool = False  # written by `export`, so that nothing in it is to be mended


def visible_text(content: Any, skipped: Skipped) -> str:
    """The words of a string, or of a list of parts. What is not words is counted, and so is a message with nothing."""
    before = skipped.total()
    text = "\n".join(filter(None, _words(content, skipped)))
    if not text.strip() and skipped.total() == before:
        skipped[NO_TEXT] += 1
    return text if text.strip() else ""


def _words(part: Any, skipped: Skipped) -> Iterator[str]:
    if isinstance(part, list):
        for inner in part:
            yield from _words(inner, skipped)
    elif not isinstance(part, dict):
        yield "" if part is None else str(part)
    elif re.search("think|reasoning|tool", kind := str(part.get("type") or part.get("content_type") or "text")):
        skipped[TOOL_USE if "tool" in kind else HIDDEN_REASONING] += 1
    elif (inner := part.get("text") or part.get("parts") or part.get("content")) or kind.endswith("text"):
        yield from _words(inner, skipped)
    else:
        skipped[ATTACHMENT] += 1


@lru_cache(256)
def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _first(fields: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    return next((fields[name] for name in names if fields.get(name) not in (None, "")), None)


@lru_cache(256)
def _role_of(name: str) -> str:
    return ROLES.get(name.lower(), "assistant" if PRODUCT.fullmatch(name.lower()) else "")


def list_messages(conversation: Mapping[str, Any], place: str, skipped: Skipped, begun: Counter) -> Iterator[Message]:
    """An object with `messages`. `begun` counts the file's conversations by how they start."""
    fields = {_plain(name): value for name, value in conversation.items()}
    if (session := _first(fields, (*SESSION, "id", "uuid"))) is None:
        # With no id it is known by its start, which stays the same as it grows.
        opening = [row for row in fields["messages"] if row.get("role") != "system"][:1]
        start = f"chat-{zlib.crc32(json.dumps(opening, sort_keys=True).encode()):08x}"
        begun[start] += 1
        session = f"{start}-{begun[start]}"
    time, changed = _first(fields, TIME), _first(fields, CHANGED)
    for number, row in enumerate(fields["messages"], start=1):
        for message in row_messages(row, f"{place}, message {number}", skipped, str(session)):
            yield replace(message, time=(time := message.time or time), last_changed=changed)


def row_messages(row: Mapping[str, Any], place: str, skipped: Skipped, session: str | None = None) -> Iterator[Message]:
    """The row's message, unless nobody saw it."""
    fields = {_plain(name): value for name, value in row.items()}
    field, role = partial(_first, fields), str(fields.get("role") or "")
    # Beside a name, Developer or Model is someone's job, unless it is written as an API writes it.
    is_job = (field(SPEAKER[:-2]) or (field(("user",)) and role != "model")) and not (
        role.islower() and "content" in fields
    )
    role = "" if is_job and role.lower() in ("developer", "model", "function") else role.lower()
    is_call = not field(TEXT) and field(("toolcalls", "functioncall"))
    if reason := UNSEEN_ROLES.get(role or str(field(SPEAKER)).lower()) or (is_call and TOOL_USE):
        skipped[reason] += 1
        return
    if fields.keys().isdisjoint(TEXT) or fields.keys().isdisjoint(SPEAKER):
        raise MemlibError(f"{place} is no message: it needs a speaker (or role) and a text (or content). {FORMATS}")
    if text := visible_text(field(TEXT), skipped):
        if not isinstance(speaker := field(SPEAKER), str | int):
            raise MemlibError(f"{place} has a text but no speaker's name.")
        time, day, own_session, id = field(TIME), field(("date",)), field(SESSION), field(("id",))
        # A spreadsheet may write a time of day as one on its day 0.
        if day and time != day and (clock := CLOCK.fullmatch(str(time))):
            time = f"{day} {clock[1]}"
        role = _role_of(role) or _role_of("" if speaker == "Ai" else str(speaker))
        if role == "assistant" and not field(SPEAKER[:-2]) and _role_of(str(speaker)) != role:
            speaker = "assistant"  # the column `user` says whose chat it is
        session = session if own_session is None else str(own_session)
        yield Message(place, str(speaker), text, time, session, role, None if id is None else str(id))


def csv_messages(text: str, source: str, skipped: Skipped) -> Iterator[Message]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    delimiter, header_line, header = _find_header(text, source)
    quoting: Any = csv.QUOTE_NONE if delimiter == "\t" and _quotes_are_text(text, header_line) else csv.QUOTE_MINIMAL
    reader = csv.reader(
        io.StringIO(text, None), delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
    )
    needed = 1 + max(header.index(next(name for name in names if name in header)) for names in NEEDED.values())
    try:
        for cells in ([cell.strip() for cell in cells] for cells in islice(reader, header_line + 1, None)):
            place = f"{source}, line {reader.line_num}"
            if any(cells[len(header) :]):
                raise MemlibError(
                    f"{place} has more cells than the header. Put quotes round a text with {delimiter!r}."
                )
            if any(cells) and len(cells) < needed:
                raise MemlibError(f"{place} has fewer cells than the header. Put quotes round a text of several lines.")
            if any(cells) and [*map(_plain, cells[: len(header)])] != header:
                yield from row_messages(dict(zip(header, cells + [""] * len(header), strict=False)), place, skipped)
    except csv.Error as error:
        raise MemlibError(f"{source}, line {reader.line_num}, is not valid CSV: {error}. Check its quotes.") from error


def _quotes_are_text(text: str, header_line: int) -> bool:
    """Many programs write tabs and quote nothing. Then each line is a whole row, and a quote may stand anywhere."""
    widths = {line.count("\t") for line in islice(io.StringIO(text, None), header_line, None) if line.strip()}
    return len(widths) == 1 and bool(STRAY_QUOTE.search(text))


def _find_header(text: str, source: str) -> tuple[str, int, list[str]]:
    """The delimiter with which an early row names all three fields, that row's number, and its names."""
    lacks = "a speaker, a text and a time"
    for delimiter in ",;\t|":
        rows = csv.reader(io.StringIO(text[:100_000], None), delimiter=delimiter, skipinitialspace=True)
        with suppress(csv.Error):
            for number, cells in enumerate(islice(rows, ROWS_ABOVE_HEADER)):
                header = [_plain(cell) if len(cell) < 60 else "long" for cell in cells]
                while header and not header[-1]:
                    header.pop()
                missing = [name for name, names in NEEDED.items() if set(names).isdisjoint(header)]
                if len(missing) == 1:
                    lacks = f"a {missing[0]}, such as {' or '.join(NEEDED[missing[0]][:2])}"
                if not missing:
                    if twice := [name for name in SPEAKER + TEXT + TIME if header.count(name) > 1]:
                        raise MemlibError(f"{source} has two columns named {twice[0]}. Rename the one to leave out.")
                    return delimiter, number, header
    raise MemlibError(f"{source} is neither JSON nor a CSV file whose header names {lacks}. {FORMATS}")


# Times as people write them. Nothing is guessed: an unclear one is settled by the rest of its file, or refused.


def zone_named(name: str | None) -> ZoneInfo | None:
    """None stands for this machine's."""
    try:
        return None if name is None else ZoneInfo(name)
    except LookupError, ValueError, OSError:
        raise MemlibError(f"There is no time zone {name!r}. Name one as in America/Los_Angeles.") from None


def local_times(
    messages: Sequence[Message], written: Sequence[datetime | None], order: str, saved: datetime, zone: ZoneInfo | None
) -> Iterator[datetime]:
    """A time for every message. One that has none is dated by its own conversation, or else by when it was `saved`."""
    latest: dict[str | None, datetime] = {}
    for message, time in zip(messages, written, strict=True):
        if time:
            latest.setdefault(message.session, time)
    for message, time in zip(messages, written, strict=True):
        time = time or latest.get(message.session)
        if time is None:
            time = read_time(replace(message, time=message.last_changed), order) if message.last_changed else saved
        latest[message.session] = time
        # Programs write UTC wherever the speaker is, and "yesterday" counts from the speaker's own day.
        yield time.astimezone(zone) if time.utcoffset() == timedelta(0) and not message.is_exact else time


def settle_order(messages: Sequence[Message], date_order: str | None) -> str:
    """One date such as 25/03/2024 settles the whole file."""
    if date_order not in (None, *DATE_ORDERS):
        raise MemlibError(f"The date order is {' or '.join(DATE_ORDERS)}, not {date_order!r}.")
    dated = [(one, match.groups()) for one in messages if (match := SHORT_DATE.search(str(one.time)[:100]))]
    examples: dict[str, Message] = {}
    for message, (first, _, second, last) in dated:
        if int(first) != int(second) and not (date_order == "ymd" and len(last) == 2):
            examples.setdefault("dmy" if int(first) > 12 else "mdy" if int(second) > 12 else "either", message)
    orders = {date_order, *examples} - {None, "either"}
    if len(orders) > 1 or (date_order == "ymd" and examples):
        odd = next(examples[order] for order in ("mdy", "dmy", "either") if order in examples.keys() - {date_order})
        other = f"--date-order {date_order}" if date_order else f"{examples['dmy'].time!r} in the same file"
        raise MemlibError(f"{odd.place}: {odd.time!r} has its day and month the other way round from {other}.")
    if not orders and (unclear := examples.get("either")):
        raise MemlibError(
            f"{unclear.place}: the date {unclear.time!r} is ambiguous, and no other date settles it. "
            "Give --date-order dmy if the day comes first, or --date-order mdy if the month does."
        )
    firsts, lasts = ({int(numbers[place]) for _, numbers in dated} for place in (0, 3))
    # A history has more days than years.
    if orders == {"dmy"} and not date_order and max(lasts) <= 31 and len(firsts) <= len(lasts):
        raise MemlibError(
            f"{examples['dmy'].place}: the date {examples['dmy'].time!r} is ambiguous. "
            "Give --date-order dmy if the day comes first, or --date-order ymd if the year does."
        )
    return date_order or next(iter(examples.keys() - {"either"}), "mdy")


def read_time(message: Message, order: str) -> datetime:
    written = str(message.time).strip()
    with suppress(ValueError, OverflowError, OSError):
        if len(written) < 100 and 1 < (time := _parse(written, order)).year < 9999:
            time.utcoffset()  # raises for an offset of a day or more
            return time
    raise MemlibError(
        f"{message.place}: {written[:100]!r} is not a whole date, with a known time zone or none. "
        "Write it like 2024-03-04 15:30 or 2024-03-04 15:30+01:00."
    )


def _parse(written: str, order: str) -> datetime:
    if re.fullmatch(r"\d{5}([.,]\d+)?", written):
        return SPREADSHEET_EPOCH + timedelta(seconds=round(float(written.replace(",", ".")) * 86_400))
    if match := re.fullmatch(r"(\d{9,10}|(\d{13}))(\.\d+)?", written):
        return datetime.fromtimestamp(float(written) / (1000 if match[2] else 1), UTC)
    written = DOTTED_CLOCK.sub(r"\1:\2", written)
    with suppress(ValueError):
        return datetime.fromisoformat(written)
    # dateutil reads "GMT+2" as two hours behind, as POSIX does.
    written = re.sub(r"(?:GMT|UTC) ?(?=[+-]\d)|(?<=[+-]\d{4}) \(.*\)$|[()]", "", written)
    if short := SHORT_DATE.search(written):
        first, _, second, last = short.groups()
        month, day, year = {"dmy": (second, first, last), "ymd": (second, last, first)}.get(
            order, (first, second, last)
        )
        written = written.replace(short[0], f"{month}/{day}/{year}")
    if int(month) > 12 if short else not CLEAR_DATE.search(written):
        raise ValueError(written)  # or dateutil would guess
    # What the text leaves out comes from the default, so two defaults show whether it left anything out.
    one, other = (parser.parse(written, default=datetime(2000 + 4 * n, n, n), tzinfos=_zone) for n in (1, 3))
    if one != other:
        raise ValueError(written)
    return one


def _zone(name: str | None, offset: int | None) -> Any:
    if name and offset is None:  # IST is India's, Ireland's and Israel's
        raise ValueError(name)
    return offset

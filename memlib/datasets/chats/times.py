"""Times as people write them. Nothing is guessed: an unclear one is settled by the rest of its file, or refused."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from dateutil import parser

from memlib.datasets.chats.rows import Message
from memlib.errors import MemlibError

DATE_ORDERS = ("dmy", "mdy", "ymd")
SHORT_DATE = re.compile(r"(?<![\d:/.-])(\d\d?) ?([/., -]) ?(\d\d?) ?\2 ?(\d{4}|\d\d)(?![\d:])")
CLEAR_DATE = re.compile(r"(?<!\d)\d{4}([/. -]) ?\d\d?\1|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
DOTTED_CLOCK = re.compile(r"(?<=\w)(,? \d\d?)\.(\d\d)(?= ?[ap]m$|$)", re.IGNORECASE)
SPREADSHEET_EPOCH = datetime(1899, 12, 30)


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

"""Times as people write them. Nothing is guessed: an unclear one is settled by the rest of its file, or refused."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from dateutil import parser

from memlib.datasets.chats.messages import Message
from memlib.errors import MemlibError

DATE_ORDERS = ("dmy", "mdy")
DAY_AND_MONTH = re.compile(r"(?<![\d:/.-])(\d\d?)([/. -]) ?(\d\d?)\2 ?(?:\d{4}|\d\d)(?![\d:])")
SPREADSHEET_EPOCH = datetime(1899, 12, 30)


def is_day_first(messages: Sequence[Message], date_order: str | None) -> bool:
    """One date such as 25/03/2024 settles the whole file."""
    if date_order not in (None, *DATE_ORDERS):
        raise MemlibError(f"The date order is {' or '.join(DATE_ORDERS)}, not {date_order!r}.")
    examples: dict[str, Message] = {}
    for message in messages:
        if (match := DAY_AND_MONTH.search(str(message.time)[:100])) and int(match[1]) != int(match[3]):
            examples.setdefault("dmy" if int(match[1]) > 12 else "mdy" if int(match[3]) > 12 else "either", message)
    orders = {date_order, *examples} - {None, "either"}
    if len(orders) > 1:
        odd = examples["mdy" if date_order != "mdy" else "dmy"]
        other = f"--date-order {date_order}" if date_order else f"{examples['dmy'].time!r} in the same file"
        raise MemlibError(f"{odd.place}: {odd.time!r} has its day and month the other way round from {other}.")
    if not orders and (unclear := examples.get("either")):
        raise MemlibError(
            f"{unclear.place}: the date {unclear.time!r} is ambiguous, and no other date settles it. "
            "Give --date-order dmy if the day comes first, or --date-order mdy if the month does."
        )
    return orders == {"dmy"}


def read_time(message: Message, day_first: bool) -> datetime:
    written = str(message.time).strip()
    with suppress(ValueError, OverflowError, OSError):
        if len(written) < 100 and 1 < (time := _parse(written, day_first)).year < 9999:
            return time
    raise MemlibError(
        f"{message.place}: {written[:100]!r} is not a whole date, with a known time zone or none. "
        "Write it like 2024-03-04 15:30 or 2024-03-04 15:30+01:00."
    )


def _parse(written: str, day_first: bool) -> datetime:
    if re.fullmatch(r"\d{5}([.,]\d+)?", written):
        return SPREADSHEET_EPOCH + timedelta(seconds=round(float(written.replace(",", ".")) * 86_400))
    if match := re.fullmatch(r"(\d{9,10}|(\d{13}))(\.\d+)?", written):
        return datetime.fromtimestamp(float(written) / (1000 if match[2] else 1), UTC)
    with suppress(ValueError):
        return datetime.fromisoformat(written)
    # dateutil reads "GMT+2" as two hours behind, as POSIX does.
    written = re.sub(r"(?:GMT|UTC) ?(?=[+-]\d)| \(.*\)$", "", written)
    swaps = day_first and bool(DAY_AND_MONTH.search(written))
    # What the text leaves out comes from the default, so two defaults show whether it left anything out.
    one, other = (
        parser.parse(written, default=datetime(2000 + 4 * n, n, n), dayfirst=swaps, tzinfos=_zone) for n in (1, 3)
    )
    if one != other:
        raise ValueError(written)
    return one


def _zone(name: str | None, offset: int | None) -> Any:
    if name and offset is None:  # IST is India's, Ireland's and Israel's
        raise ValueError(name)
    return offset

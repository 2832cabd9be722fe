"""Finding the days that a question names, in English or Chinese."""

import re
from calendar import isleap
from datetime import date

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

"""The days that a turn or a question speaks of: "last Friday", "two weeks ago", "in March 2024". English only."""

import re
from calendar import monthrange
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta

from dateutil.relativedelta import relativedelta

from memlib.memory import spell_date
from memlib.methods.memorybank import MONTH, MONTHS, SPELLINGS, named_days

WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
COUNTS = dict(
    zip(["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"], range(1, 11), strict=True)
)
COUNTS |= {"a": 1, "an": 1}
VAGUE_COUNTS = {"couple": 2, "few": 3, "several": 4}
NEAR_DAYS = {
    "day before yesterday": -2, "yesterday": -1, "last night": -1, "today": 0, "tonight": 0, "this morning": 0,
    "this afternoon": 0, "this evening": 0, "tomorrow": 1, "day after tomorrow": 2,
}  # fmt: skip
DIRECTIONS = {"last": -1, "this past": -1, "this": 0, "next": 1}
UNIT = "day|weekend|week|month|year"
TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")


def _not_after(*words: str) -> str:
    return "".join(rf"(?<!\b{word} )" for word in words)


RELATIVE = re.compile(
    # Not inside code or an address, as in date.today() and /today/, nor in "a week from today".
    rf"(?<![\w./=\\`#@$-])(?:(?<!from )(?:the )?(?P<near>{'|'.join(NEAR_DAYS)})"
    # "The last week of term" and "my next year" count from some other day.
    rf"|{_not_after('the', 'my', 'your', 'our', 'his', 'her', 'its', 'their')}(?P<direction>{'|'.join(DIRECTIONS)}) "
    r"(?:(?P<unit>weekend|week|month|year)|(?P<weekday>(?:mon|tues|wednes|thurs|fri|satur|sun)day|tues|thurs|fri))"
    rf"(?! of\b)|(?<!,){_not_after(*TENS, 'half', 'hundred and')}(?:a )?"
    rf"(?P<count>\d{{1,3}}|{'|'.join(COUNTS | VAGUE_COUNTS)})(?: of)? (?P<units>{UNIT})s? ago)"
    r"\b(?!['’]s|[(/`]|\.\w| ?=)",
    re.IGNORECASE,
)
# "May" and "March" are verbs too, so a month needs a year after it or a preposition before.
NAMED_MONTH = re.compile(
    rf"\b(?P<preposition>(?:in|of|during|since|early|late|mid|last)[ -])?{MONTH}"
    r"(?:,?\s+(?:of )?(?:(?P<year>\d{4})|(?P<direction>last|this|next) year)\b)?",
    re.IGNORECASE,
)
LOOKS_BACK = re.compile(r"\b(?:did|was|were|had|happened|said|told)\b", re.IGNORECASE)
NAMED_YEAR = re.compile(r"\b(?:in|of|during) ((?:19|20)\d\d)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Period:
    first: date
    last: date
    spelled: str


def _day(day: date) -> Period:
    return Period(day, day, spell_date(day))


def _month(day: date) -> Period:
    return Period(day.replace(day=1), day.replace(day=monthrange(day.year, day.month)[1]), f"{day:%B %Y}")


def _year(year: int) -> Period:
    return Period(date(year, 1, 1), date(year, 12, 31), str(year))


def _shifted(today: date, unit: str, steps: int) -> Period:
    """The day, week, weekend, month or year that lies so many steps from today's."""
    if unit == "day":
        return _day(today + timedelta(days=steps))
    if unit == "month":
        return _month(today + relativedelta(months=steps))
    if unit == "year":
        return _year(today.year + steps)
    monday = today + timedelta(days=-today.weekday(), weeks=steps)
    # People disagree on where a week starts, so it is spelled by the day that they counted from.
    distance = f"the {unit}" if abs(steps) < 2 else f"{abs(steps)} {unit}s"
    spelled = f"{distance} {'of' if steps == 0 else 'before' if steps < 0 else 'after'} {_day(today).spelled}"
    return Period(monday + timedelta(days=5 * (unit == "weekend")), monday + timedelta(days=6), spelled)


def _resolve(match: re.Match[str], today: date) -> Period:
    said = {name: words.lower() for name, words in match.groupdict().items() if words}
    if "near" in said:
        return _shifted(today, "day", NEAR_DAYS[said["near"]])
    if "count" in said:
        count = (COUNTS | VAGUE_COUNTS).get(said["count"]) or int(said["count"])
        period = _shifted(today, said["units"], -count)
        return Period(period.first, period.last, "about " * (said["count"] in VAGUE_COUNTS) + period.spelled)
    direction = DIRECTIONS[said["direction"]]
    if "unit" in said:
        return _shifted(today, said["unit"], direction)
    ahead = WEEKDAYS.index(said["weekday"][:3]) - today.weekday()
    day = today + timedelta(days=direction * (direction * ahead % 7 or 7) if direction else ahead)
    return Period(day, day, f"{day:%A} {_day(day).spelled}")


def _is_title(match: re.Match[str]) -> bool:
    """Capitals or quotes that a sentence would not need make it a name, such as a film's or a newspaper's."""
    before, after = match.string[max(0, match.start() - 40) : match.start()], match.string[match.end() :][:40]
    first, *others = match[0].removeprefix("the ").split()
    if re.search(r"""["“‘'*_]$""", before) and re.match(r"""[.,]?["”’'*_]""", after):
        return first[0].isupper()
    follows_a_name = re.search(r"\b[A-Z]\w+ $", before)
    if match[0].isupper():  # shouted, unless only the name is in capitals
        return bool(follows_a_name) and not f"{before}{after}".rpartition(": ")[2].isupper()
    if not first[0].isupper():
        return False
    if any(word[0].isupper() and word.lower() != (match["weekday"] or "").lower() for word in others):
        return True
    if not match["weekday"] and re.search(r"[\w,] (?:the )?$", before + "the " * match[0].startswith("the ")):
        # A line break has become a space by now, so "... Yesterday I" may start a sentence all the same.
        return bool(follows_a_name) or not re.match(r",? (?:I|we|my)\b", after)
    return bool(re.match(r"(?: (?!I\b)[A-Z][a-z]+){2}| by (?:the )?[A-Z]", after))


def relative_periods(text: str, today: date) -> Iterator[tuple[re.Match[str], Period]]:
    """Each phrase that counts from the day on which it was said, and the days that it means."""
    for match in (match for match in RELATIVE.finditer(text) if not _is_title(match)):
        with suppress(ValueError, OverflowError, KeyError):  # before the calendar starts, or a look-alike letter
            yield match, _resolve(match, today)


def asked_periods(query: str, today: date) -> list[Period]:
    """The days, months and years that a question names. One with no year is its latest occurrence."""
    periods = [_day(day) for day in sorted(named_days(query, today))]
    for spelling in SPELLINGS:
        query = spelling.sub(" ", query)
    for match in NAMED_MONTH.finditer(query):
        month, direction = MONTHS.index(match["month"][:3].lower()) + 1, (match["direction"] or "").lower()
        year = int(match["year"] or today.year + DIRECTIONS.get(direction, -(month > today.month)))
        if year and (match["year"] or direction or match["preposition"]):
            periods.append(_month(date(year, month, 1)))
            query = query.replace(match[0], " ")  # or its year would count as a period too
    periods += [_year(int(year)) for year in NAMED_YEAR.findall(query)]
    # "What shall I cook tonight?" is not about what was said today.
    relative = [period for _, period in relative_periods(query, today)]
    return periods + [period for period in relative if period.last < today or LOOKS_BACK.search(query)]


def with_dates(text: str, today: date) -> str:
    """The text, with each relative phrase's date before it: "on 9 March 2022 (yesterday)"."""
    for match, period in reversed(list(relative_periods(text, today))):
        preposition = "on " if period.first == period.last else "" if "week" in period.spelled else "in "
        text = f"{text[: match.start()]}{preposition}{period.spelled} ({match[0]}){text[match.end() :]}"
    return text

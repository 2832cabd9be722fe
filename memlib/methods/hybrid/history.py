"""A user's turns as Hybrid indexes them, and which of them supersede which."""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from memlib.memory import Entry, Turn, instant
from memlib.methods.hybrid.periods import relative_periods
from memlib.models.encoder import Encoder
from memlib.search import KeywordIndex

_I = r"\b(?:i|we)(?:'ve| have|'m| am)?"
_ADVERBS = (
    r"(?: (?:just|recently|finally|actually|officially|also|still|really|absolutely|usually|always|currently|so))*"
)
_OBJECT = r"\b(?P<object>[^.!?,;:]{1,80})"
CHANGE = re.compile(
    rf"{_I}{_ADVERBS} (?:(?P<verb>(?:moved|relocated)(?: back)? (?:in)?to|switched(?! o(?:n|ff)\b)|changed|swapped"
    r"|replaced|sold|traded in|quit|left my|gave up|given up|stopped(?= \w+ing\b)|cancell?ed|done with"
    r"|(?:started|got|took) a new|(?:not )?into(?=[^.!?]{1,60} (?:now|any ?more)\b))"
    rf"|(?P<when>now|no longer|(?:don't|do not)(?=[^.!?]{{1,60}} any ?more)) (?P<own_verb>\w+)){_OBJECT}"
)
STANDING = re.compile(
    rf"{_I}{_ADVERBS} (?:not |don't )?(?P<verb>live|living|based|work|working|drive|like|love|enjoy|prefer|adore|hate"
    rf"|dislike|into|drink|eat|smoke|use|own|play|follow|take|study|learning|rent|collect|grow|bank|go){_OBJECT}"
    r"|\bmy (?P<subject>(?:favou?rite )?\w+) is\b"
)
UNREAL = re.compile(r"\b(?:if|suppose|supposing|imagine|pretend|assume|wish|dreamt?|dreamed|would|used to)\b|\?")
# A noun phrase ends where a preposition, a conjunction or a time begins, and its last word says what it is about.
PHRASE_END = re.compile(
    r"(?<=\w) (?:on|in|at|for|with|to|from|by|of|after|before|because|since|and|but|so|when|as|that|last|this|every"
    r"|each|yesterday|today|now|any ?more|recently|instead|again|a (?:lot|few|while)|\w+ \w+ ago)\b"
)
FILLERS = "old new own up out all some more any very really doing going eating drinking watching reading playing using"
# A change seldom repeats the words of these three matters. The space keeps a matter apart from any word.
HOME, JOB, CAR = "home ", "job ", "car "
MATTER_OF_CLAIM = {
    HOME: re.compile(r"(?:live|living|based) (?:in|near|at)\b"),
    JOB: re.compile(r"work(?:ing)? (?:at|for|as)\b(?! (?:night|home|hours|weekends))"),
    CAR: re.compile(r"drive an?\b"),
}
MATTER_OF_NOUN = {"job": JOB, "career": JOB, "firm": JOB, "car": CAR}
TASTES = ("like", "love", "enjoy", "prefer", "adore", "hate", "dislike", "into", "collect")
OF_POSSESSIONS = ("sold", "traded in", "replaced", "swapped", "changed", "cancelled", "canceled")
PLACES = ("a city", "a town", "a country", "a village", "a house or flat", "a region")
OTHER_GOALS = ("software", "a company", "a product", "a department", "a job role", "furniture", "a schedule", "a diet")

NONE = -1
FIRST_PERSON = re.compile(r"\b(?:i|im|me|my|we|our)\b|我", re.IGNORECASE)
LEAST_SIMILAR_CHANGE = 0.3
RIVAL_CLAIMS = 64  # a change is compared with this many of the latest claims on its subject


# Noticing that "I moved to Graz" supersedes "I live in Porto". It goes by English wording, and prefers to miss.


@dataclass(frozen=True)
class Claim:
    """Something that a turn says of its speaker. `subject` is a matter, or the noun that `qualities` describe."""

    verb: str
    subject: str
    qualities: frozenset[str] = frozenset()
    destination: str = ""  # of a move

    def ends(self, earlier: Claim) -> bool:
        """Given the same subject. Selling a red bike ends neither a blue one, nor a love of bikes."""
        if self.verb in OF_POSSESSIONS and earlier.verb in TASTES:
            return False
        is_swap = self.verb in ("switched", "into", "now prefer")
        return is_swap or self.qualities <= earlier.qualities or self.qualities >= earlier.qualities


def is_a_move(destination: str, encoder: Encoder) -> bool:
    """People also move to Linux, or to the night shift."""
    goal, *kinds = encoder.encode([destination, *PLACES, *OTHER_GOALS])
    return bool(np.argmax(np.array(kinds) @ goal) < len(PLACES))


def read_claims(text: str, terms: Callable[[str], list[str]]) -> tuple[list[Claim], list[Claim]]:
    """What a turn says that its speaker does or has, and what it says has changed."""
    real = [one for one in re.findall(r"[^.!?\n]+[.!?]*", text.lower().replace("’", "'")) if not UNREAL.search(one)]
    standing, changes = (
        [claim for one in real for match in pattern.finditer(one) for claim in _claims(match.groupdict(""), terms)]
        for pattern in (STANDING, CHANGE)
    )
    return standing + changes, changes


def _claims(said: dict[str, str], terms: Callable[[str], list[str]]) -> Iterator[Claim]:
    verb, rest = said["verb"] or said.get("own_verb", ""), said["object"] or said.get("subject", "")
    phrase = PHRASE_END.split(rest)[0].strip()
    if verb.startswith(("moved", "relocated")):
        yield Claim(verb, HOME, destination=phrase)
        return
    matters = [matter for matter, pattern in MATTER_OF_CLAIM.items() if pattern.match(verb + rest)]
    yield from (Claim(verb, matter) for matter in matters)
    if said.get("when") == "now":  # one more thing that they do ends no other
        verb = f"now {verb}"
    words = [word for word in terms(phrase) if word not in terms(FILLERS)]
    is_anothers = re.search(r"\w's\b|\b(?:his|her|their|your)\b", phrase)
    if not words or is_anothers or matters not in ([], [CAR]) or (verb.startswith("now ") and verb != "now prefer"):
        return
    *qualities, noun = words
    subject = noun if qualities or verb in TASTES else MATTER_OF_NOUN.get(noun, noun)
    if verb.endswith(("a new", "left my")) and (subject, verb) != (CAR, "got a new") and subject != JOB:
        return
    yield Claim(verb, subject, frozenset(qualities))


# One user's turns as arrays, with all that can be known about each before a question is asked.


def words_of(entry: Entry, turn: Turn) -> str:
    return entry.text.removeprefix(f"{turn.speaker}: ")


class Column:
    """An array that doubles when it is full, so that appending takes constant time on average."""

    def __init__(self, dtype: type, *width: int) -> None:
        self._array: np.ndarray = np.zeros((64, *width), dtype)
        self._used = 0

    def append(self, value: Any) -> None:
        if self._used == len(self._array):
            larger = np.zeros((2 * self._used, *self._array.shape[1:]), self._array.dtype)
            larger[: self._used] = self._array
            self._array = larger
        self._array[self._used] = value
        self._used += 1

    @property
    def all(self) -> np.ndarray:
        return self._array[: self._used]


class History:
    """Rows are numbered as they arrive, which may be in any order of time."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self.entries: list[Entry] = []
        self.keywords, self.vectors = KeywordIndex(), Column(np.float32, encoder.width)
        self.speakers: dict[str, int] = {}
        self.time, self.day = Column(np.float64), Column(np.int32)
        self.speaker, self.session = Column(np.int32), Column(np.int32)
        self.before, self.after = Column(np.int32), Column(np.int32)  # the neighbouring rows in the session, or NONE
        self.is_user, self.asks, self.is_dated = Column(bool), Column(bool), Column(bool)
        self.first_person, self.new_words = Column(np.int32), Column(np.int32)
        self.periods = Column(np.int32, 3)  # a row, and the first and last day of a period that it speaks of
        self.superseded_by: dict[int, list[int]] = defaultdict(list)
        self._sessions: dict[Hashable, tuple[int, list[int]]] = {}
        self._first_said: dict[str, int] = {}
        self._claims: dict[tuple[str, str], list[int]] = defaultdict(list)  # by speaker and subject, oldest first
        self._standing: dict[int, list[Claim]] = {}
        self._changes: dict[int, tuple[str, list[Claim]]] = {}
        self._ended: dict[int, int] = {}
        self._unlinked: set[int] = set()

    def add(self, entries: Sequence[Entry], turns: Sequence[Turn], vectors: Sequence[np.ndarray]) -> None:
        """Each entry quotes its turn, or a piece of it, after the speaker's name."""
        for entry, turn, vector in zip(entries, turns, vectors, strict=True):
            self._add(entry, turn, vector)
        while self._unlinked:
            self._link(self._unlinked.pop())

    def order(self, row: int) -> tuple[float, int]:
        return self.time.all[row], row

    def _add(self, entry: Entry, turn: Turn, vector: np.ndarray) -> None:
        row, text = len(self.entries), words_of(entry, turn)
        self.entries.append(entry)
        self.vectors.append(vector)
        self.time.append(instant(turn.time))
        self.day.append(turn.time.toordinal())
        self.speaker.append(self.speakers.setdefault(turn.speaker, len(self.speakers)))
        self.is_user.append(turn.role == "user")
        self.asks.append("?" in text or "？" in text)
        self.first_person.append(len(FIRST_PERSON.findall(text)))
        periods = [period for _, period in relative_periods(text, turn.time.date())]
        self.is_dated.append(bool(periods))
        for period in periods:
            self.periods.append((row, period.first.toordinal(), period.last.toordinal()))
        self._count_new_words(row, self.keywords.add(text))
        self._place(row, turn.conversation)
        if turn.role == "user" and self.first_person.all[row]:
            self._file_claims(row, turn.speaker, text)

    def _count_new_words(self, row: int, terms: Sequence[str]) -> None:
        self.new_words.append(0)
        counts, times = self.new_words.all, self.time.all
        for term in terms:
            first = self._first_said.get(term)
            if first is None or times[row] < times[first]:
                self._first_said[term] = row
                counts[row] += 1
                if first is not None:
                    counts[first] -= 1

    def _place(self, row: int, session: Hashable) -> None:
        number, rows = self._sessions.setdefault(session, (len(self._sessions), []))
        place = bisect(rows, self.order(row), key=self.order)
        self.session.append(number)
        self.before.append(rows[place - 1] if place else NONE)
        self.after.append(rows[place] if place < len(rows) else NONE)
        if place:
            self.after.all[rows[place - 1]] = row
        if place < len(rows):
            self.before.all[rows[place]] = row
        rows.insert(place, row)

    def _file_claims(self, row: int, speaker: str, text: str) -> None:
        standing, changes = read_claims(text, self.keywords.terms)
        if untrue := [one for one in changes if one.destination and not is_a_move(one.destination, self._encoder)]:
            standing, changes = ([one for one in claims if one not in untrue] for claims in (standing, changes))
        if standing:
            self._standing[row] = standing
        if changes:
            self._changes[row] = speaker, changes
        for subject in {claim.subject for claim in standing}:
            rows = self._claims[speaker, subject]
            place = bisect(rows, self.order(row), key=self.order)
            rows.insert(place, row)
            # A turn that arrives late may be the one that an earlier arrival supersedes.
            self._unlinked |= self._changes.keys() & rows[place : place + RIVAL_CLAIMS + 1]

    def _link(self, change: int) -> None:
        """A change supersedes the most similar of its speaker's earlier claims that it ends."""
        if change in self._ended:
            self.superseded_by[self._ended.pop(change)].remove(change)
        (speaker, changes), rivals = self._changes[change], []
        for new in changes:
            rows = self._claims[speaker, new.subject]
            end = bisect(rows, self.order(change), key=self.order) - 1
            for row in rows[max(0, end - RIVAL_CLAIMS) : end]:
                rivals += [row] * any(old.subject == new.subject and new.ends(old) for old in self._standing[row])
        rivals = [row for row in rivals if self.entries[row].sources != self.entries[change].sources]
        similarity = self.vectors.all[rivals] @ self.vectors.all[change]
        if rivals and similarity.max() >= LEAST_SIMILAR_CHANGE:
            self._ended[change] = rivals[similarity.argmax()]
            self.superseded_by[self._ended[change]].append(change)

"""Noticing that "I moved to Graz" supersedes "I live in Porto". It goes by English wording, and prefers to miss."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from memlib.models.encoder import Encoder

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

"""Noticing that "I moved to Graz" supersedes "I live in Porto". It goes by English wording, and prefers to miss."""

import re
from collections.abc import Callable
from dataclasses import dataclass

_I = r"\b(?:i|we)(?:'ve| have|'m| am)?"
_ADVERBS = (
    r"(?: (?:just|recently|finally|actually|officially|also|still|really|absolutely|usually|always|currently|so))*"
)
_OBJECT = r"\b(?P<object>[^.!?,;:]{1,80})"
CHANGE = re.compile(
    rf"{_I}{_ADVERBS} (?:(?P<verb>(?:moved|relocated)(?= (?:to|into|back to) )|switched|changed|swapped|replaced|sold"
    r"|traded in|quit|left(?= my)|gave up|given up|stopped|cancell?ed|done with|(?:started|got|took) a new"
    r"|(?:not )?into(?=[^.!?]{1,60} (?:now|any ?more)\b))"
    rf"|(?:now|no longer|(?:don't|do not)(?=[^.!?]{{1,60}} any ?more)) (?P<own_verb>\w+)){_OBJECT}"
)
STANDING = re.compile(
    rf"{_I}{_ADVERBS} (?:not |don't )?(?P<verb>live|living|based|work|working|drive|like|love|enjoy|prefer|adore|hate"
    rf"|dislike|into|drink|eat|smoke|use|own|play|follow|take|study|learning|rent|collect|grow|bank|go){_OBJECT}"
    r"|\bmy (?P<subject>(?:favou?rite )?\w+) is\b"
)
UNREAL = re.compile(r"\b(?:if|suppose|supposing|imagine|pretend|assume|wish|dreamt?|dreamed|would|used to)\b|\?")
# A change seldom repeats the words of what it ends. The space keeps a matter apart from any word.
MATTER_OF_VERB = dict.fromkeys(["live", "living", "based", "moved", "relocated"], "home ")
MATTER_OF_VERB |= {"work": "job ", "working": "job ", "drive": "car "}
MATTER_OF_NOUN = {"job": "job ", "career": "job ", "firm": "job ", "car": "car "}
FILLERS = """old new now up out so but all some more any anymore very really just every day week year time last one like
thing doing going eating drinking watching reading playing listening"""


@dataclass(frozen=True)
class Claims:
    """What a turn says that its speaker does or has, and what it says has changed, as search terms."""

    standing: frozenset[str]
    changed: frozenset[str]


def read_claims(text: str, terms: Callable[[str], list[str]]) -> Claims:
    def topics(pattern: re.Pattern[str]) -> frozenset[str]:
        found: set[str] = set()
        for said in (match.groupdict("") for sentence in real for match in pattern.finditer(sentence)):
            words = terms(said["object"] or said.get("subject", ""))
            matter = MATTER_OF_VERB.get(said["verb"] or said.get("own_verb", ""))
            matters = {MATTER_OF_NOUN[word] for word in words if word in MATTER_OF_NOUN}
            # "I work in Porto" is about work alone, and "I moved to Graz for a job" about where I live.
            found |= {matter} if matter else matters or set(words).difference(terms(FILLERS))
        return frozenset(found)

    real = [one for one in re.findall(r"[^.!?\n]+[.!?]*", text.lower().replace("’", "'")) if not UNREAL.search(one)]
    changed = topics(CHANGE)
    return Claims(topics(STANDING) | changed, changed)

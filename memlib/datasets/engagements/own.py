"""Your own engagements, as JSON Lines."""

import math
import unicodedata
from collections import defaultdict
from datetime import datetime
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, StringConstraints

from memlib.datasets.engagements import Engagement, Person
from memlib.datasets.public import parse_json_lines
from memlib.memory import MemlibError, instant

Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class _Reply(BaseModel, frozen=True):
    text: Words
    liked: bool


class _Line(BaseModel, frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True):
    user: Words
    time: datetime
    post: str  # required, so that a misspelt key is not taken for a list of films
    replies: Annotated[tuple[_Reply, ...], Field(min_length=1)]


def load_engagements(path: str | Path, later_share: float = 0.2) -> list[Person]:
    """Each user's latest engagements are to be ranked, and the rest are the history. A repeated line counts once."""
    if not 0 < later_share < 1:
        raise MemlibError(f"later_share lies between 0 and 1, not at {later_share}.")
    lines = dict.fromkeys(parse_json_lines(path, _Line, "an engagement with a user, a time, a post and replies"))
    by_user: dict[str, list[Engagement]] = defaultdict(list)
    for line in sorted(lines, key=lambda line: instant(line.time)):
        texts, liked = zip(*((reply.text, reply.liked) for reply in line.replies), strict=True)
        by_user[line.user].append(Engagement(f"post-{len(by_user[line.user])}", line.time, line.post, texts, liked))
    spellings: dict[str, str] = {}
    for user in by_user:
        if (other := spellings.setdefault(unicodedata.normalize("NFKC", user).casefold().rstrip("."), user)) != user:
            raise MemlibError(f"{path}: are {other!a} and {user!a} one user? Spell them alike, or more differently.")
    splits = {user: len(own) - math.ceil(round(later_share * len(own), 6)) for user, own in by_user.items()}
    return [Person(user, tuple(own[: splits[user]]), tuple(own[splits[user] :])) for user, own in by_user.items()]

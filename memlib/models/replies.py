"""What goes into a language model, what comes out, and a cache for slow output."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Prompt:
    text: str
    system: str = ""
    opening: str = ""  # the first words of the reply, for the model to continue
    adapter: str | None = None
    soft_prompt: Any = None


@dataclass(frozen=True)
class Reply:
    text: str
    finished: bool  # False if it ran into the token limit
    seconds: float  # its share of its batch's time


class ReplyCache:
    """Replies on disk, so that a long run resumes. `forget` does not reach it: use it for benchmarks only."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
        self._db = sqlite3.connect(path, timeout=60, check_same_thread=False)
        self._db.execute("CREATE TABLE IF NOT EXISTS replies (key BLOB PRIMARY KEY, reply TEXT) WITHOUT ROWID")

    def get(self, request: str) -> Reply | None:
        row = self._db.execute("SELECT reply FROM replies WHERE key = ?", (_digest(request),)).fetchone()
        return Reply(*json.loads(row[0])) if row else None

    def put(self, replies: Iterable[tuple[str, Reply]]) -> None:
        with self._db:
            rows = [(_digest(request), json.dumps(astuple(reply))) for request, reply in replies]
            self._db.executemany("INSERT OR REPLACE INTO replies VALUES (?, ?)", rows)


def _digest(request: str) -> bytes:
    return hashlib.sha256(request.encode()).digest()

"""What goes into a language model, what comes out, and a cache for slow output."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import astuple, dataclass, field
from pathlib import Path
from threading import RLock
from typing import Any

from memlib.store import exclusive


@dataclass(frozen=True)
class Prompt:
    text: str
    system: str = ""
    opening: str = ""  # the first words of the reply, for the model to continue
    adapter: str | None = None
    soft_prompt: Any = None
    earlier: Any = field(default=None, repr=False, compare=False)  # its conversation's PromptCache


@dataclass(frozen=True)
class Reply:
    text: str
    finished: bool  # False if it ran into the token limit
    seconds: float  # its share of its batch's time


_is_private = ContextVar("is_private", default=False)


@contextmanager
def privately() -> Iterator[None]:
    """For work on a user's own words: no model's output is written to a cache on disk."""
    with _is_private.set(True):
        yield


class OutputCache:
    """Slow output on disk, so that a long run resumes, or in memory if `path` is None.

    `forget` does not reach it: use it for benchmarks only.
    """

    def __init__(self, path: Path | None) -> None:
        self.lock, self._path = RLock(), path
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(mode=0o600)
        self._db = sqlite3.connect(path or ":memory:", timeout=60, check_same_thread=False)
        self._db.execute("CREATE TABLE IF NOT EXISTS replies (key BLOB PRIMARY KEY, reply TEXT) WITHOUT ROWID")

    @exclusive
    def get(self, request: str) -> Any:
        row = self._db.execute("SELECT reply FROM replies WHERE key = ?", (_digest(request),)).fetchone()
        return row[0] if row else None

    @exclusive
    def put(self, outputs: Iterable[tuple[str, Any]]) -> None:
        if self._path and _is_private.get():
            return
        with self._db:
            rows = [(_digest(request), output) for request, output in outputs]
            self._db.executemany("INSERT OR REPLACE INTO replies VALUES (?, ?)", rows)


class ReplyCache(OutputCache):
    def get(self, request: str) -> Reply | None:
        kept = super().get(request)
        return Reply(*json.loads(kept)) if kept else None

    def put(self, outputs: Iterable[tuple[str, Reply]]) -> None:
        super().put((request, json.dumps(astuple(reply))) for request, reply in outputs)


def _digest(request: str) -> bytes:
    return hashlib.sha256(request.encode()).digest()

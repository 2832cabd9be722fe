"""What goes into a language model, what comes out, and a cache for slow output."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any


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


class OutputCache:
    """Slow output on disk, so that a long run resumes, or in memory if `path` is None.

    `forget` does not reach it: use it for benchmarks only.
    """

    def __init__(self, path: Path | None) -> None:
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(mode=0o600)
        self._db = sqlite3.connect(path or ":memory:", timeout=60, check_same_thread=False)
        self._db.execute("CREATE TABLE IF NOT EXISTS replies (key BLOB PRIMARY KEY, reply TEXT) WITHOUT ROWID")

    def get(self, request: str) -> Any:
        row = self._db.execute("SELECT reply FROM replies WHERE key = ?", (_digest(request),)).fetchone()
        return row[0] if row else None

    def put(self, outputs: Iterable[tuple[str, Any]]) -> None:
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

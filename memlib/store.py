"""SQLite: each user's turns, stored once, and the entries that each method derives from them."""

import functools
import hashlib
import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from threading import RLock
from typing import Any, Concatenate, NamedTuple

lazy import numpy as np

from memlib.memory import Entry, MemlibError, Turn, instant
from memlib.paths import clear_abandoned_folders, user_path
lazy from memlib.echoes import Echoes, Erasure
lazy from memlib.search import KeywordIndex

APPLICATION_ID = int.from_bytes(b"MEMO")

FORMAT_1 = (
    """CREATE TABLE turns (
        key INTEGER PRIMARY KEY, user TEXT NOT NULL, id TEXT NOT NULL, speaker TEXT NOT NULL, text TEXT NOT NULL,
        time TEXT NOT NULL, session TEXT, role TEXT NOT NULL, UNIQUE (user, id))""",
    """CREATE TABLE entries (
        key INTEGER PRIMARY KEY, user TEXT NOT NULL, scope TEXT NOT NULL, id TEXT NOT NULL, text TEXT NOT NULL,
        kind TEXT NOT NULL, time TEXT NOT NULL, vector BLOB NOT NULL, UNIQUE (user, scope, id))""",
    """CREATE TABLE sources (
        entry INTEGER NOT NULL REFERENCES entries ON DELETE CASCADE, position INTEGER NOT NULL,
        turn INTEGER NOT NULL REFERENCES turns, PRIMARY KEY (entry, position)) WITHOUT ROWID""",
    "CREATE INDEX sources_by_turn ON sources (turn)",
    # A use hangs on a turn, so that it outlives an entry that is rebuilt but not one that is forgotten.
    """CREATE TABLE uses (
        turn INTEGER NOT NULL REFERENCES turns ON DELETE CASCADE, scope TEXT NOT NULL, entry TEXT NOT NULL,
        time TEXT NOT NULL)""",
    "CREATE INDEX uses_by_turn ON uses (turn)",
    """CREATE TRIGGER erase_derived BEFORE DELETE ON turns BEGIN
        DELETE FROM entries WHERE key IN (SELECT entry FROM sources WHERE turn = OLD.key); END""",
    f"PRAGMA application_id = {APPLICATION_ID}",
)
FORMAT_2 = (
    "CREATE TABLE erased (user TEXT NOT NULL, mark BLOB NOT NULL, PRIMARY KEY (user, mark)) WITHOUT ROWID",
    # A turn that was in a reply's prompt, and gave it a word.
    """CREATE TABLE echoes (
        turn INTEGER NOT NULL REFERENCES turns ON DELETE CASCADE,
        reply INTEGER NOT NULL REFERENCES turns ON DELETE CASCADE, PRIMARY KEY (turn, reply)) WITHOUT ROWID""",
    "CREATE INDEX echoes_by_reply ON echoes (reply)",
    """INSERT OR IGNORE INTO echoes SELECT echoed.turn, reply.turn FROM entries
        JOIN sources AS reply ON reply.entry = key AND reply.position = 0
        JOIN sources AS echoed ON echoed.entry = key AND echoed.position > 0 WHERE scope = 'echoes'""",
    "DELETE FROM entries WHERE scope = 'echoes'",
    # Threads that shared a format 1 store could leave half of a write: an entry without its turn or with another's,
    # or a turn's later entries without its first. That method's entries go, and it derives them again from the turns.
    """DELETE FROM entries WHERE (user, scope) IN (
        SELECT entries.user, scope FROM entries
        LEFT JOIN sources ON entry = entries.key AND position = 0 LEFT JOIN turns ON turns.key = turn
        WHERE turns.key IS NULL OR turns.user != entries.user
            OR kind IN ('turn', 'exchange', 'read') AND substr(entries.id, -length(turns.id) - 1) != ':' || turns.id
            OR scope LIKE 'preflstm %' AND NOT EXISTS (
                SELECT 1 FROM entries AS first WHERE first.user = entries.user AND first.scope = entries.scope
                AND first.id = iif(entries.id LIKE 'thing %', substr(entries.id, instr(entries.id, '/') + 1),
                    'read:' || turns.id)))""",
)
# Each format's statements make it from the one before, so a new store is built as an old one is upgraded.
FORMATS = (FORMAT_1, FORMAT_2)
TURN_KEY = "(SELECT key FROM turns WHERE user = ? AND id = ?)"
TURN_FIELDS = "id, speaker, text, time, session, role"

type StorePath = str | os.PathLike[str] | None


class Marks(NamedTuple):
    """All that is kept of an erased turn: hashes by which an import knows it again."""

    by_id: bytes
    by_id_and_words: bytes
    by_time_and_words: bytes

    @classmethod
    def of(cls, turn: Turn) -> Marks:
        parts = [turn.id], [turn.id, turn.line], [instant(turn.time) // 60, turn.line]
        return cls(*(hashlib.sha256(json.dumps(part).encode()).digest()[:16] for part in parts))


def exclusive[**Arguments, Result](
    method: Callable[Concatenate[Any, Arguments], Result],
) -> Callable[Concatenate[Any, Arguments], Result]:
    """One thread at a time, for a method of anything that has a `lock`."""

    @functools.wraps(method)
    def locked(self: Any, /, *args: Arguments.args, **options: Arguments.kwargs) -> Result:
        with self.lock:
            return method(self, *args, **options)

    return locked


class Store:
    """One user's part of a store file, or of a store in memory when `path` is None.

    A `scope` names a method and its configuration. Each scope has entries of its own. Threads may share it.
    """

    def __init__(self, path: StorePath = None, user: str = "default") -> None:
        self.user, self.lock = user, RLock()
        self._name = ":memory:" if path in (None, ":memory:") else user_path(path)
        try:
            if isinstance(self._name, Path) and not self._name.exists():
                self._name.touch(mode=0o600)
            self._db = sqlite3.connect(self._name, timeout=60, isolation_level=None, check_same_thread=False)
            self._db.execute("PRAGMA foreign_keys = ON")
            self._db.execute("PRAGMA secure_delete = ON")
            self._db.execute("PRAGMA trusted_schema = OFF")
            self._check_format()
        except (OSError, sqlite3.Error) as error:
            raise MemlibError(f"Cannot open the store {path}: {error}.") from error

    def _check_format(self) -> None:
        if (found := self._format()) == len(FORMATS):  # so opening a finished store waits for no writer
            return
        if found and not os.access(self._name, os.W_OK):  # a read-only backup is upgraded in RAM alone
            self._db.backup(copy := sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False))
            self._db = copy
            self._upgrade()
            self._db.execute("PRAGMA query_only = ON")
            return
        self._upgrade()
        if not found and isinstance(self._name, Path):
            self._name.chmod(0o600)  # the empty file may have been made by someone else

    def _format(self) -> int:
        """0 for an empty file."""
        query = "SELECT (SELECT count(*) FROM sqlite_master), * FROM pragma_application_id, pragma_user_version"
        [(tables, application, version)] = self._db.execute(query).fetchall()
        if tables and application != APPLICATION_ID:
            raise MemlibError(f"{self._name} is another program's database, not a memlib store.")
        if tables and not 0 < version <= len(FORMATS):
            raise MemlibError(f"{self._name} has store format {version}, not {len(FORMATS)}. Upgrade memlib.")
        return version if tables else 0

    def _upgrade(self) -> None:
        """In one transaction, so that a killed process leaves the old format whole."""
        with self.transaction():
            for statements in FORMATS[self._format() :]:
                for statement in statements:
                    self._db.execute(statement)
            self._db.execute(f"PRAGMA user_version = {len(FORMATS)}")

    def _pragma(self, name: str) -> int:
        return self._rows(f"PRAGMA {name}")[0][0]

    def _rows(self, query: str, *values: str) -> list[Any]:
        """All at once, so that no lock outlives the call."""
        with self._in_use():
            return self._db.execute(query, values).fetchall()

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        """The connection is this thread's alone, and its errors are explained."""
        try:
            with self.lock:
                yield
        except (sqlite3.Error, UnicodeEncodeError) as error:
            raise MemlibError(f"Cannot use the store {self._name}: {error}.") from error

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All of the block or none of it, with no other writer in between. Blocks may nest."""
        with self._in_use():
            if self._db.in_transaction:
                yield
                return
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                yield

    def version(self) -> int:
        """A number that changes whenever another connection writes."""
        return self._pragma("data_version")

    def add_turns(self, turns: Iterable[Turn]) -> list[Turn]:
        """Store the turns, and return those that were new."""
        if isinstance(turns, Turn):
            raise MemlibError("observe takes a list of turns: write [turn].")
        new = []
        with self.transaction():
            for turn in turns:
                if not isinstance(turn, Turn):
                    raise MemlibError(f"Expected a Turn, not {turn!r}.")
                row = (self.user, turn.id, turn.speaker, turn.text, turn.time.isoformat(), turn.session, turn.role)
                insert = f"INSERT OR IGNORE INTO turns (user, {TURN_FIELDS}) VALUES (?, ?, ?, ?, ?, ?, ?)"
                if self._db.execute(insert, row).rowcount:
                    new.append(turn)
                elif self._select_turns("AND id = ?", turn.id)[0].line != turn.line:
                    raise MemlibError(f"The id {turn.id!r} belongs to a turn with other words. Nothing was stored.")
            for reply in (turn for turn in new if turn.written_from):
                self._note_echoes(reply)
        return new

    def _note_echoes(self, reply: Turn) -> None:
        terms, echoed = KeywordIndex().terms, set[str]()
        for entry in reply.written_from:
            # A summary comes from many turns. Only those count that gave it a word which the reply repeats.
            repeated = set(terms(reply.text)) & set(terms(entry.text))
            sources = (turn for id in entry.sources if repeated for turn in self._select_turns("AND id = ?", id))
            echoed |= {turn.id for turn in sources if not repeated.isdisjoint(terms(turn.text))}
        rows = [(self.user, id, self.user, reply.id) for id in echoed]
        self._db.executemany(f"INSERT INTO echoes VALUES ({TURN_KEY}, {TURN_KEY})", rows)

    def turns(self) -> list[Turn]:
        """In order of time, and of arrival within one time."""
        return sorted(self._select_turns("ORDER BY key"), key=lambda turn: instant(turn.time))

    def users(self) -> list[str]:
        return [user for (user,) in self._rows("SELECT DISTINCT user FROM turns")]

    def holds(self, turn_ids: Iterable[str]) -> bool:
        return all(map(self._key, turn_ids))

    def _key(self, turn_id: str) -> int | None:
        return self._rows(f"SELECT {TURN_KEY}", self.user, turn_id)[0][0]

    def _select_turns(self, clause: str, *values: str) -> list[Turn]:
        rows = self._rows(f"SELECT {TURN_FIELDS} FROM turns WHERE user = ? {clause}", self.user, *values)
        return [Turn(id, who, text, datetime.fromisoformat(time), *rest) for id, who, text, time, *rest in rows]

    def put_entries(self, scope: str, entries: Sequence[Entry], vectors: np.ndarray) -> None:
        """Add entries with their vectors, of shape (entries, width)."""
        self.put_blobs(scope, zip(entries, map(np.ndarray.tobytes, vectors.astype("<f4")), strict=True))

    def put_blobs(self, scope: str, entries: Iterable[tuple[Entry, bytes]]) -> None:
        """Add entries with any bytes that must be erased with them, such as weights."""
        with self.transaction():
            for entry, blob in entries:
                row = (self.user, scope, entry.id, entry.text, entry.kind, entry.time.isoformat(), blob)
                key = self._db.execute("INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", row).lastrowid
                sources = [(key, position, self.user, turn) for position, turn in enumerate(entry.sources)]
                self._db.executemany(f"INSERT INTO sources VALUES (?, ?, {TURN_KEY})", sources)

    def drop_entries(self, scope: str, ids: Iterable[str]) -> None:
        with self.transaction():
            rows = [(self.user, scope, id) for id in ids]
            self._db.executemany("DELETE FROM entries WHERE user = ? AND scope = ? AND id = ?", rows)

    def entries(self, scope: str) -> tuple[list[Entry], np.ndarray]:
        """A scope's entries in order of writing, and their vectors."""
        held = self.blobs(scope)
        return [entry for entry, _ in held], np.array([np.frombuffer(blob, "<f4") for _, blob in held], np.float32)

    def blobs(self, scope: str) -> list[tuple[Entry, bytes]]:
        rows = self._rows(
            """SELECT id, text, kind, time, vector, (
                SELECT json_group_array(json_array(position, turns.id))
                FROM sources JOIN turns ON turns.key = turn WHERE entry = entries.key)
            FROM entries WHERE user = ? AND scope = ? ORDER BY key""",
            self.user,
            scope,
        )
        held = []
        for id, text, kind, time, blob, sources in rows:
            turn_ids = tuple(turn for _, turn in sorted(json.loads(sources)))
            held.append((Entry(id, text, kind, datetime.fromisoformat(time), sources=turn_ids), blob))
        return held

    def add_uses(self, scope: str, entries: Iterable[Entry], time: datetime) -> None:
        with self.transaction():
            rows = [(self.user, entry.sources[0], scope, entry.id, time.isoformat()) for entry in entries]
            self._db.executemany(f"INSERT INTO uses VALUES ({TURN_KEY}, ?, ?, ?)", rows)

    def uses(self, scope: str) -> list[tuple[str, datetime]]:
        """Each time that an entry was used, as (entry id, time)."""
        query = "SELECT entry, uses.time FROM uses JOIN turns ON key = turn WHERE user = ? AND scope = ?"
        return [(id, datetime.fromisoformat(time)) for id, time in self._rows(query, self.user, scope)]

    def erased(self) -> set[bytes]:
        """The `Marks` of every turn that was forgotten."""
        return {mark for (mark,) in self._rows("SELECT mark FROM erased WHERE user = ?", self.user)}

    @exclusive
    def forget(self, turn_ids: Iterable[str]) -> Erasure:
        """Erase turns, the replies that repeat them, and every method's entries from either, from the bytes on disk."""
        if isinstance(turn_ids, str):
            raise MemlibError(f"forget takes a list of turn ids: write [{turn_ids!r}].")
        links = """SELECT told.id, answer.id FROM echoes
            JOIN turns AS told ON told.key = turn JOIN turns AS answer ON answer.key = reply WHERE told.user = ?"""
        with self.transaction():
            prompted = defaultdict(list)
            for turn, reply in self._rows(links, self.user):
                prompted[turn].append(reply)
            erasure = Echoes(self.turns(), prompted, set(map(str, turn_ids))).erasure()
            gone = erasure.turns + erasure.replies
            marks = [(self.user, mark) for turn in gone for mark in Marks.of(turn)]
            self._db.executemany("INSERT OR IGNORE INTO erased VALUES (?, ?)", marks)
            self._db.executemany("DELETE FROM turns WHERE user = ? AND id = ?", [(self.user, one.id) for one in gone])
        # secure_delete misses the copies that a page split leaves behind.
        self._rows("VACUUM")
        clear_abandoned_folders()
        return erasure

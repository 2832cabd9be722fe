"""From a file of any known kind to its messages, within the limits on size."""

import json
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from memlib.datasets.chats.exports import chatgpt_messages, claude_messages
from memlib.datasets.chats.messages import Message, Skipped
from memlib.datasets.chats.rows import csv_messages, list_messages, row_messages
from memlib.errors import MemlibError
from memlib.progress import progress

MOST_BYTES = 2_000_000_000
MOST_EXPANSION, ANY_EXPANSION_BYTES = 200, 50_000_000  # real exports expand about tenfold
CONVERSATIONS = re.compile(r"(?:^|/)conversations(?:-\d+)?\.json$")
EXPORTED = ("id", "speaker", "text", "time", "session")


def file_messages(path: Path, encoding: str | None, skipped: Skipped) -> Iterator[Message]:
    begun: Counter[str] = Counter()
    try:
        for source, data in _contents(path):
            text = data.decode(encoding or json.detect_encoding(data)).removeprefix("\ufeff")
            del data
            if path.suffix.lower() in (".csv", ".tsv") or not re.match(r"\s*[\[{]", text):
                yield from csv_messages(text, source, skipped)
            else:
                for place, value in progress(_json_values(text, source), "Reading"):
                    yield from _json_messages(value, place, skipped, begun)
    except UnicodeDecodeError as error:
        raise MemlibError(
            f"{path} is not {error.encoding} text. Save it as UTF-8, or give --encoding, such as cp1252."
        ) from error
    except RecursionError:
        raise MemlibError(f"{path} is nested too deeply: the limit is about 900 levels.") from None
    except (OSError, LookupError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise MemlibError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def _contents(path: Path) -> Iterator[tuple[str, bytes]]:
    """A zip is never unpacked to disk, and only its conversations are read."""
    if path.suffix.lower() != ".zip" and not zipfile.is_zipfile(path):
        _check_size(path, path.stat().st_size)
        yield str(path), path.read_bytes()
        return
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if CONVERSATIONS.search(member.filename)]
        if not members:
            raise MemlibError(
                f"{path} holds no conversations.json. Give an export's zip, or save a spreadsheet as CSV."
            )
        _check_size(path, size := sum(member.file_size for member in members))
        if size > max(ANY_EXPANSION_BYTES, MOST_EXPANSION * sum(member.compress_size for member in members)):
            raise MemlibError(f"{path} expands to over {MOST_EXPANSION} times its size, which is the limit.")
        for member in sorted(members, key=lambda member: member.filename):
            with archive.open(member) as file:
                yield f"{path}, {member.filename}", file.read(member.file_size)


def _check_size(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise MemlibError(f"{path} holds {size / 1e9:.1f} GB of chats, and the limit is {MOST_BYTES / 1e9:.0f} GB.")


def _json_values(text: str, source: str) -> list[tuple[str, Any]]:
    """Conversations or single messages, from one JSON value or from JSON Lines."""
    values, decoder, blank = [], json.JSONDecoder(), re.compile(r"\s*")
    line, start, end = 1, 0, 0
    try:
        while (following := blank.match(text, end).end()) < len(text):  # type: ignore[union-attr]
            line, start = line + text.count("\n", start, following), following
            value, end = decoder.raw_decode(text, start)
            values.append((f"{source}, line {line}", value))
    except ValueError as error:
        raise MemlibError(f"{source} is not valid JSON: {error}. It may have been cut short.") from error
    whole = values[0][1] if len(values) == 1 else None
    whole = whole.get("conversations") if isinstance(whole, dict) else whole
    if isinstance(whole, list):
        if all(isinstance(item, dict) and item.keys() >= {"role", "content"} for item in whole[:1]):
            return [(source, whole)]  # one conversation
        return [(f"{source}, item {number}", value) for number, value in enumerate(whole, start=1)]
    return values


def _json_messages(value: Any, place: str, skipped: Skipped, begun: Counter) -> Iterator[Message]:
    try:
        if isinstance(value, list) or "messages" in value:
            yield from list_messages({"messages": value} if isinstance(value, list) else value, place, skipped, begun)
        elif "mapping" in value:
            yield from chatgpt_messages(value, place, skipped)
        elif "chat_messages" in value:
            yield from claude_messages(value, place, skipped)
        elif value.keys() - {"role"} == set(EXPORTED) and all(isinstance(value[name], str) for name in EXPORTED[:-1]):
            yield Message(place, **value)  # exactly as `export` wrote it, even with an empty text
        else:
            yield from row_messages(value, place, skipped)
    except (AttributeError, KeyError, TypeError) as error:
        fault = f"it has no {error}" if isinstance(error, KeyError) else "a field has the wrong type"
        raise MemlibError(f"{place} is not a conversation or a message in a known format: {fault}.") from error

"""From a file of any known kind to its messages, within the limits on size."""

import io
import json
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from memlib.datasets.chats.exports import export_format
from memlib.datasets.chats.rows import FORMATS, Message, Skipped, csv_messages, list_messages, row_messages
from memlib.errors import MemlibError
from memlib.progress import progress

MOST_BYTES = 2_000_000_000
MOST_EXPANSION, ANY_EXPANSION_BYTES = 200, 50_000_000  # real exports expand about tenfold
CONVERSATIONS = re.compile(r"(?:^|/)conversations(?:-\d+)?\.json$")
INNER_ZIP = re.compile(r"(?:^|/)conversations[^/]*\.zip$", re.IGNORECASE)  # as OpenAI's Privacy Portal packs it
JSON_START = re.compile(r'\s*(?:\{|\[\s*(?:[][{"]|$))')
NESTING = ("mapping", "chat_messages", "messages", "chat", "history")  # fields that hold a conversation
EXPORTED = ("id", "speaker", "text", "time", "session")


def file_messages(path: Path, encoding: str | None, skipped: Skipped) -> Iterator[Message]:
    begun: Counter[str] = Counter()
    try:
        for source, data in _contents(path):
            text = data.decode(encoding or json.detect_encoding(data)).removeprefix("\ufeff")
            del data
            if path.suffix.lower() in (".csv", ".tsv") or not JSON_START.match(text):
                yield from csv_messages(text, source, skipped)
            else:
                for place, value in progress(_json_values(text, source), "Reading"):
                    yield from _json_messages(value, place, skipped, begun)
    except UnicodeDecodeError as error:
        raise MemlibError(
            f"{path} is not {error.encoding} text. Save it as UTF-8, or give --encoding, such as cp1252. {FORMATS}"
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
    with zipfile.ZipFile(path) as outer:
        inner = _members(outer, INNER_ZIP)
        _check_expansion(path, inner, packed := sum(member.compress_size for member in inner))
        archives = [outer, *(zipfile.ZipFile(io.BytesIO(_unpacked(outer, member))) for member in inner)]
        found = [(archive, member) for archive in archives for member in _members(archive, CONVERSATIONS)]
        if not found:
            raise MemlibError(f"{path} holds no conversations.json. Unpack it, or save it as CSV. {FORMATS}")
        packed += sum(member.compress_size for archive, member in found if archive is outer)
        _check_expansion(path, [member for _, member in found], packed)
        for archive, member in found:
            yield f"{path}, {member.filename}", _unpacked(archive, member)


def _members(archive: zipfile.ZipFile, name: re.Pattern[str]) -> list[zipfile.ZipInfo]:
    return sorted((one for one in archive.infolist() if name.search(one.filename)), key=lambda one: one.filename)


def _unpacked(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    with archive.open(member) as file:
        return file.read(member.file_size)


def _check_expansion(path: Path, members: list[zipfile.ZipInfo], packed: int) -> None:
    _check_size(path, size := sum(member.file_size for member in members))
    if size > max(ANY_EXPANSION_BYTES, MOST_EXPANSION * packed):
        raise MemlibError(f"{path} expands to over {MOST_EXPANSION} times its size, which is the limit.")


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
        raise MemlibError(f"{source} is not valid JSON: {error}. It may have been cut short. {FORMATS}") from error
    whole = values[0][1] if len(values) == 1 else None
    match whole:
        case {"conversations": conversations} | {"chats": {"list": conversations}}:
            whole = conversations
    if isinstance(whole, list):
        if all(isinstance(item, dict) and item.keys() >= {"role", "content"} for item in whole[:1]):
            return [(source, whole)]  # one conversation
        return [(f"{source}, item {number}", value) for number, value in enumerate(whole, start=1)]
    return values


def _json_messages(value: Any, place: str, skipped: Skipped, begun: Counter) -> Iterator[Message]:
    try:
        if isinstance(value, list):
            yield from list_messages({"messages": value}, place, skipped, begun)
        elif not value.keys().isdisjoint(NESTING) and (read := export_format(value)):
            yield from read(value, place, skipped)
        elif "messages" in value:
            yield from list_messages(value, place, skipped, begun)
        elif value.keys() - {"role"} == set(EXPORTED) and all(isinstance(value[name], str) for name in EXPORTED[:-1]):
            yield Message(place, **value, is_exact=not value["time"].endswith("Z"))  # as `export` writes it
        else:
            yield from row_messages(value, place, skipped)
    except (AttributeError, KeyError, TypeError) as error:
        fault = f"it has no {error}" if isinstance(error, KeyError) else "a field has the wrong type"
        raise MemlibError(
            f"{place} is not a conversation or a message in a known format: {fault}. {FORMATS}"
        ) from error

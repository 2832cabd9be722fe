"""import, export, recall, chat and forget: a store, from the terminal."""

import argparse
import json
import re
import sys
from collections.abc import Iterable
from dataclasses import asdict
from datetime import datetime

from memlib.errors import MemlibError
from memlib.memory import Memory, present
from memlib.paths import user_path
lazy from memlib.chat import Chat, Exchange
lazy from memlib.datasets.chats import export_lines, import_chats
lazy from memlib.evaluation.arms import Arms
lazy from memlib.models.language import LanguageModel
lazy from memlib.models.reader import CHAT, Reader
lazy from memlib.store import Store

# A terminal would obey these, and a chat may hold anything.
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def import_file(options: argparse.Namespace) -> None:
    settings = {name: getattr(options, name) for name in ("date_order", "encoding", "timezone", "include_erased")}
    report = import_chats(options.file, options.store, options.user, **settings)
    print(json.dumps(asdict(report) | {"skipped": report.skipped}) if options.json else report)


def export(options: argparse.Namespace) -> None:
    sys.stdout.writelines(f"{line}\n" for line in export_lines(_existing(options)))


def forget(options: argparse.Namespace) -> None:
    store = _existing(options)
    if unknown := [id for id in options.ids if not store.holds([id])]:
        raise MemlibError(f"The user {options.user!r} has no turn {unknown[0]!r}. Nothing was erased.")
    print(_printable(str(store.forget(options.ids))))


def recall(options: argparse.Namespace) -> None:
    _existing(options)
    if not options.query.strip():
        raise MemlibError("The query is empty.")
    now = options.now or present()
    entries = _memory(options).recall(options.query, now=now, k=options.k).entries
    if options.json:
        print(json.dumps([asdict(entry) | {"time": entry.time.isoformat()} for entry in entries]))
        return
    for entry in entries:
        ids = " ".join(entry.sources[:2]) + " …" * (len(entry.sources) > 2)
        print(_printable(f"{ids}  {entry.line}"))
    if not entries:
        print("Nothing fits.", file=sys.stderr)


def chat(options: argparse.Namespace) -> None:
    reader = Reader(LanguageModel(options.model), CHAT)
    talk = Chat(_memory(options), reader, k=options.k, store=Store(options.store, options.user))
    is_typed = sys.stdin.isatty()
    if is_typed:
        print("Each message and reply is stored. Ctrl-D ends the chat.", end="\n> ", file=sys.stderr, flush=True)
    failures = 0
    for message in map(str.strip, sys.stdin):
        try:
            if message:
                _print_reply(talk.stream(message, datetime.now().astimezone()))
        except MemlibError as error:
            if not is_typed:
                raise
            failures += 1
            print(f"memlib: {error}", file=sys.stderr)
        print("> " * is_typed, end="", file=sys.stderr, flush=True)
    if failures:
        raise MemlibError(f"{failures} messages got no reply, and were not stored.")


def _print_reply(growing: Iterable[Exchange]) -> None:
    written = ""
    for exchange in growing:
        more = exchange.reply.removeprefix(written) if exchange.reply.startswith(written) else ""
        print(_printable(more), end="", flush=True)
        written = exchange.reply
    print(flush=True)


def _printable(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return CONTROL.sub("\ufffd", text).encode(encoding, "replace").decode(encoding)


def _existing(options: argparse.Namespace) -> Store:
    """A misspelt path or user must not look like an empty history."""
    if not user_path(options.store).exists():
        raise MemlibError(f"There is no store at {options.store}. memlib import or memlib chat makes one.")
    store = Store(options.store, options.user)
    if (users := store.users()) and options.user not in users:
        print(f"memlib: the user {options.user!r} has no turns here. Check --user.", file=sys.stderr)
    return store


def _memory(options: argparse.Namespace) -> Memory:
    return Arms(options.model, options.encoder, remember=False).open(options.method, options.store, options.user)

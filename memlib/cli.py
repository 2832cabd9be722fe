"""The memlib command: its options, and what each command does."""

import argparse
import gc
import json
import os
import re
import shutil
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn
lazy from importlib.metadata import metadata

from memlib.memory import MemlibError, Memory, present
from memlib.models.loading import CHAT_MODEL, READER_MODEL, SCALES, scale_named
from memlib.paths import FIGURES, IS_WRITABLE, MARKER, RUNS, SHIPPED, user_path
lazy from memlib.chat import Chat, Exchange
lazy from memlib.check import check
lazy from memlib.datasets.benchmarks import read_benchmark
lazy from memlib.datasets.chats import export_lines, import_chats
lazy from memlib.datasets.public import is_public
lazy from memlib.evaluation.harness import as_text, summarise
lazy from memlib.evaluation.harness import evaluate as evaluate_method
lazy from memlib.lessons import runner
lazy from memlib.methods import MethodFactory
lazy from memlib.models.language import LanguageModel
lazy from memlib.models.reader import CHAT, Reader
lazy from memlib.store import Store

METHODS = "hybrid (the default), hybrid_reranked, memorybank, preflstm, prime, salimory, dense, recent, full, none"
MODEL = "a hub name, a folder or URL#MODEL"

PARTS = ("notebooks", "data", "docs", "figures")
IGNORED = ("runs/", "private/", "*.db", "*.db-journal", ".ipynb_checkpoints/", "__pycache__/")

# A terminal would obey these, and a chat may hold anything.
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


# The memlib command's options.


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See {self.prog} --help.\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="memlib", description="The LLM memory workbook.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    _add_workbook(commands)
    _add_evaluate(commands)
    _add_chats(commands)
    return parser


def _add_workbook(commands: Any) -> None:
    command = commands.add_parser("init", help="copy the lessons, data and manual into a folder of your own")
    command.add_argument("folder", metavar="DIR")
    command.set_defaults(action=init)

    command = commands.add_parser("run", help="run lessons headless; the executed copies go to runs/")
    command.add_argument("lessons", nargs="*", metavar="LESSON", help="a number, a name or a path (default: all)")
    command.add_argument("--scale", choices=SCALES, help="default: quick")
    command.add_argument(
        "-p", "--parameter", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help="set a parameter"
    )
    command.add_argument("--save", action="store_true", help="also write the outputs into the lessons themselves")
    command.set_defaults(action=run)

    command = commands.add_parser("figures", help="redraw figures/ from the recorded results")
    command.set_defaults(action=figures)

    command = commands.add_parser("check", help="run every trainer on tiny random models, on the GPU if there is one")
    command.add_argument("--json", action="store_true", help="print each trainer's losses as one JSON object")
    command.set_defaults(action=lambda options: check(options))


def _add_evaluate(commands: Any) -> None:
    command = commands.add_parser("evaluate", help="score a method on a LoCoMo, LongMemEval or MemoryBank file")
    command.add_argument("file", metavar="FILE")
    command.add_argument(
        "--method", default="hybrid", metavar="M", help=f"{METHODS}, oracle, wrong_user or module:Class"
    )
    command.add_argument("--retrieval-only", action="store_true", help="score recall, and write no answers")
    command.add_argument("--json", action="store_true", help="print one JSON object")
    command.add_argument("--reader", default=READER_MODEL, metavar="MODEL", help=f"answers: {MODEL}")
    command.add_argument("--writer", default=CHAT_MODEL, metavar="MODEL", help=f"summarises: {MODEL}")
    command.add_argument("--encoder", metavar="MODEL", help="embeds (default: MiniLM, in the file's language)")
    command.add_argument("--budget", type=int, default=512, metavar="TOKENS", help="of a prompt (default: 512)")
    keeping = "keep model output on disk, so that a run resumes (default: only for the published benchmark files)"
    command.add_argument("--cache", action=argparse.BooleanOptionalAction, help=keeping)
    command.set_defaults(action=evaluate)


def _add_chats(commands: Any) -> None:
    stored = argparse.ArgumentParser(add_help=False)
    stored.add_argument("--store", required=True, metavar="S", help="the file that holds the chats")
    stored.add_argument(
        "--user", default="default", metavar="U", help="whose chats, if the store holds several people's"
    )
    searched = argparse.ArgumentParser(add_help=False, parents=[stored])
    searched.add_argument("--method", default="hybrid", metavar="M", help=f"{METHODS} or module:Class")
    searched.add_argument("-k", type=int, default=5, help="entries to recall (default: 5)")
    searched.add_argument("--model", default=CHAT_MODEL, help=f"chats and summarises: {MODEL}")
    searched.add_argument("--encoder", metavar="MODEL", help="embeds (default: MiniLM, for English)")

    command = commands.add_parser("import", parents=[stored], help="store a chat export, JSON Lines or CSV")
    command.add_argument("file", metavar="FILE")
    command.add_argument("--date-order", choices=("dmy", "mdy", "ymd"), help="how to read a date such as 03/04/24")
    command.add_argument("--encoding", help="such as cp1252, for a file that is not in Unicode")
    command.add_argument("--timezone", metavar="ZONE", help="where you were (default: this machine's zone)")
    command.add_argument("--include-erased", action="store_true", help="also store turns that you have forgotten")
    command.add_argument("--json", action="store_true", help="print one JSON object")
    command.set_defaults(action=import_file)

    commands.add_parser("export", parents=[stored], help="print the turns as JSON Lines").set_defaults(action=export)

    command = commands.add_parser("recall", parents=[searched], help="search a store")
    command.add_argument("query", metavar="QUERY")
    command.add_argument(
        "--now", type=datetime.fromisoformat, metavar="TIME", help="search as of then, such as 2024-06-01"
    )
    command.add_argument("--json", action="store_true", help="print a JSON list")
    command.set_defaults(action=recall)

    commands.add_parser("chat", parents=[searched], help="talk with a model that remembers").set_defaults(action=chat)

    command = commands.add_parser("forget", parents=[stored], help="erase turns, and all that was derived from them")
    command.add_argument("ids", nargs="+", metavar="ID", help="as recall and export show them")
    command.set_defaults(action=forget)


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    gc.set_threshold(100_000)  # or a third of the time to import torch goes on collecting
    sys.path.append(str(Path.cwd()))  # for module:Class
    try:
        options.action(options)
        sys.stdout.flush()
    except BrokenPipeError:  # as in: memlib export | head
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (MemlibError, OSError) as error:
        sys.exit(f"memlib: {error}")
    except KeyboardInterrupt:
        print("memlib: interrupted.", file=sys.stderr)
        sys.exit(130)


# init, run and figures.


def init(options: argparse.Namespace) -> None:
    folder = user_path(options.folder)
    if taken := [name for name in (*PARTS, "README.md") if (folder / name).exists()]:
        raise MemlibError(f"{folder} already has {taken[0]}, and nothing is overwritten. Name a new folder.")
    try:
        for part in PARTS:
            shutil.copytree(SHIPPED / part, folder / part, ignore=shutil.ignore_patterns(".*", "*.db"))
        (folder / "README.md").write_text(metadata("memlib")["Description"], encoding="utf-8")
        with (folder / ".gitignore").open("a", encoding="utf-8") as file:
            print("", *IGNORED, sep="\n", file=file)
        (folder / MARKER).write_text("memlib uses this folder's lessons and data when it is run inside it.\n")
    except OSError as error:
        raise MemlibError(f"Cannot copy the workbook to {folder}: {error}.") from error
    print(f"The workbook is in {folder}. There, try: jupyter lab notebooks, or memlib run 00")


def run(options: argparse.Namespace) -> None:
    _require_copy()
    given = dict(options.parameter) | ({"scale": options.scale} if options.scale else {})
    scale = scale_named(given.get("scale", "quick"))
    if options.save and given:
        raise MemlibError("--save keeps the default run only: it takes no --scale or -p.")
    lessons = runner.find_lessons(options.lessons)
    for lesson, parameters in zip(lessons, runner.parameters_for(lessons, given), strict=True):
        started, executed = time.perf_counter(), RUNS / scale.name / lesson.name
        runner.run_lesson(lesson, executed, parameters, runner.QUICK_CELL_SECONDS if scale.is_quick else None)
        if options.save:
            shutil.copyfile(executed, lesson)
        print(f"{lesson.stem} ran in {time.perf_counter() - started:.0f} s: {executed}", flush=True)


def figures(options: argparse.Namespace) -> None:
    _require_copy()
    [gallery] = runner.find_lessons([runner.GALLERY])
    runner.run_lesson(gallery, RUNS / "quick" / gallery.name, {}, runner.QUICK_CELL_SECONDS)
    print(f"Redrew {FIGURES}")


def _require_copy() -> None:
    if not IS_WRITABLE:
        raise MemlibError("This folder is not a workbook. Make one with memlib init DIR, and run this inside it.")


# `memlib evaluate`: score a method on a benchmark file.


def evaluate(options: argparse.Namespace) -> None:
    benchmark = read_benchmark(options.file)  # before torch loads, so that a bad file is refused at once

    questions = [question for conversation in benchmark.conversations for question in conversation.questions]
    has_answers = any(question.answer != "" for question in questions)
    if not has_answers and not any(question.evidence for question in questions):
        raise MemlibError(f"{options.file} has neither answers nor labelled evidence, so nothing can be scored.")
    # forget never reaches a cache, so nobody's own chats go into one unasked.
    cache, reader = is_public(options.file) if options.cache is None else options.cache, None
    if has_answers and not options.retrieval_only:
        reader = Reader(LanguageModel(options.reader, cache=cache), budget=options.budget)
        reader.model.generate(["Hello"], 1)  # so that it fails now, not after an hour of summaries
    factory = MethodFactory(options.writer, options.encoder, benchmark.language, cache)
    summary = summarise(evaluate_method(options.method, benchmark.conversations, reader, factory=factory), benchmark)
    print(json.dumps(summary, indent=1) if options.json else as_text(summary))


# import, export, recall, chat and forget: a store, from the terminal.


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
    return MethodFactory(options.model, options.encoder, remember=False).open(
        options.method, options.store, options.user
    )

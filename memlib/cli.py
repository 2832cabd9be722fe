"""The memlib command's options."""

import argparse
import gc
import os
import sys
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from memlib.commands import chats, workbook
from memlib.commands.check import check
from memlib.commands.evaluate import evaluate
from memlib.errors import MemlibError
from memlib.models.scales import CHAT_MODEL, READER_MODEL, SCALES

METHODS = "hybrid (the default), hybrid_reranked, memorybank, preflstm, prime, salimory, dense, recent, full, none"
MODEL = "a hub name, a folder or URL#MODEL"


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
    command.set_defaults(action=workbook.init)

    command = commands.add_parser("run", help="run lessons headless; the executed copies go to runs/")
    command.add_argument("lessons", nargs="*", metavar="LESSON", help="a number, a name or a path (default: all)")
    command.add_argument("--scale", choices=SCALES, help="default: quick")
    command.add_argument(
        "-p", "--parameter", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help="set a parameter"
    )
    command.add_argument("--save", action="store_true", help="also write the outputs into the lessons themselves")
    command.set_defaults(action=workbook.run)

    command = commands.add_parser("figures", help="redraw figures/ from the recorded results")
    command.set_defaults(action=workbook.figures)

    command = commands.add_parser("check", help="run every trainer on tiny random models, on the GPU if there is one")
    command.add_argument("--json", action="store_true", help="print each trainer's losses as one JSON object")
    command.set_defaults(action=check)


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
    command.set_defaults(action=chats.import_file)

    commands.add_parser("export", parents=[stored], help="print the turns as JSON Lines").set_defaults(
        action=chats.export
    )

    command = commands.add_parser("recall", parents=[searched], help="search a store")
    command.add_argument("query", metavar="QUERY")
    command.add_argument(
        "--now", type=datetime.fromisoformat, metavar="TIME", help="search as of then, such as 2024-06-01"
    )
    command.add_argument("--json", action="store_true", help="print a JSON list")
    command.set_defaults(action=chats.recall)

    commands.add_parser("chat", parents=[searched], help="talk with a model that remembers").set_defaults(
        action=chats.chat
    )

    command = commands.add_parser("forget", parents=[stored], help="erase turns, and all that was derived from them")
    command.add_argument("ids", nargs="+", metavar="ID", help="as recall and export show them")
    command.set_defaults(action=chats.forget)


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

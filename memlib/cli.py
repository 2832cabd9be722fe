"""The memlib command. Each subcommand imports what it needs, so that --help is instant."""

import argparse
import json
import shutil
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from memlib.errors import MemlibError
from memlib.models.scales import CHAT_MODEL, READER_MODEL, SCALES
from memlib.paths import FIGURES, RUNS


def run(options: argparse.Namespace) -> None:
    from memlib.lessons import runner
    from memlib.models.scales import scale_named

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
    from memlib.lessons import runner

    [gallery] = runner.find_lessons([runner.GALLERY])
    runner.run_lesson(gallery, RUNS / "quick" / gallery.name, {}, runner.QUICK_CELL_SECONDS)
    print(f"Redrew {FIGURES}")


def evaluate(options: argparse.Namespace) -> None:
    from memlib.datasets.benchmarks import read_benchmark

    benchmark = read_benchmark(options.file)  # before torch loads, so that a bad file is refused at once

    from memlib.evaluation import harness, report
    from memlib.evaluation.arms import Arms
    from memlib.models.language import LanguageModel
    from memlib.models.reader import Reader

    sys.path.append(str(Path.cwd()))  # for module:Class
    questions = [question for conversation in benchmark.conversations for question in conversation.questions]
    has_answers = any(question.answer != "" for question in questions)
    if not has_answers and not any(question.evidence for question in questions):
        raise MemlibError(f"{options.file} has neither answers nor labelled evidence, so nothing can be scored.")
    cache, reader = not options.no_cache, None
    if has_answers and not options.retrieval_only:
        reader = Reader(LanguageModel(options.reader, cache=cache), budget=options.budget)
        reader.model.text_ids("")  # a reader that cannot be had fails now, not after an hour of summaries
    arms = Arms(options.writer, options.encoder, benchmark.language, cache)
    summary = report.summarise(harness.evaluate(options.method, benchmark.conversations, reader, arms=arms), benchmark)
    print(json.dumps(summary, indent=1) if options.json else report.as_text(summary))


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See {self.prog} --help.\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="memlib", description="The LLM memory workbook.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    command = commands.add_parser("run", help="run lessons headless; the executed copies go to runs/")
    command.add_argument("lessons", nargs="*", metavar="LESSON", help="a number, a name or a path (default: all)")
    command.add_argument("--scale", choices=SCALES, help="default: quick")
    command.add_argument(
        "-p", "--parameter", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help="set a parameter"
    )
    command.add_argument("--save", action="store_true", help="also write the outputs into the lessons themselves")
    command.set_defaults(action=run)

    commands.add_parser("figures", help="redraw figures/ from the recorded results").set_defaults(action=figures)

    command = commands.add_parser("evaluate", help="score a method on a LoCoMo, LongMemEval or MemoryBank file")
    command.add_argument("file", metavar="FILE")
    methods = "hybrid (the default), hybrid_reranked, none, recent, full, dense, memorybank, preflstm, prime, salimory, oracle, wrong_user or module:Class"
    command.add_argument("--method", default="hybrid", metavar="M", help=methods)
    command.add_argument("--retrieval-only", action="store_true", help="score recall, and write no answers")
    command.add_argument("--json", action="store_true", help="print one JSON object")
    command.add_argument("--reader", default=READER_MODEL, metavar="MODEL", help="answers (default: %(default)s)")
    command.add_argument("--writer", default=CHAT_MODEL, metavar="MODEL", help="summarises (default: %(default)s)")
    command.add_argument("--encoder", metavar="MODEL", help="embeds (default: MiniLM, in the file's language)")
    command.add_argument("--budget", type=int, default=512, metavar="TOKENS", help="of a prompt (default: 512)")
    command.add_argument("--no-cache", action="store_true", help="keep no model output on disk, and do not resume")
    command.set_defaults(action=evaluate)
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    try:
        options.action(options)
    except MemlibError as error:
        sys.exit(f"memlib: {error}")
    except KeyboardInterrupt:
        print("memlib: interrupted.", file=sys.stderr)
        sys.exit(130)

"""`memlib evaluate`: score a method on a benchmark file."""

import argparse
import json

from memlib.errors import MemlibError
lazy from memlib.datasets.benchmarks import read_benchmark
lazy from memlib.datasets.public import is_public
lazy from memlib.evaluation import harness, report
lazy from memlib.evaluation.arms import Arms
lazy from memlib.models.language import LanguageModel
lazy from memlib.models.reader import Reader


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
    arms = Arms(options.writer, options.encoder, benchmark.language, cache)
    summary = report.summarise(harness.evaluate(options.method, benchmark.conversations, reader, arms=arms), benchmark)
    print(json.dumps(summary, indent=1) if options.json else report.as_text(summary))

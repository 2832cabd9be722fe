"""Opening a benchmark file of any kind that the workbook knows."""

from pathlib import Path

from memlib.datasets.locomo import load_locomo
from memlib.datasets.longmemeval import read_longmemeval
from memlib.datasets.memorybank import read_memorybank
from memlib.datasets.public import read_text
from memlib.datasets.records import Benchmark


def read_benchmark(path: str | Path) -> Benchmark:
    """LoCoMo and LongMemEval are JSON lists. MemoryBank's data is a JSON object of users, each with a history."""
    text = read_text(path)
    if '"haystack_sessions"' in text:
        return read_longmemeval(path)
    return read_memorybank(path) if text.lstrip().startswith("{") and '"history"' in text else load_locomo(path)

"""Times the workbook against the plain way to do each thing. Run it with: python tests/benchmarks/speed.py [PART ...]

The plain way is transformers, peft and sentence-transformers in float32, one item at a time, on the same model.
A part yields what it timed and our seconds, then the plain way's seconds if there is one, then perhaps a note.
"""

import sys

from contention import contending
from interfaces import commands, lessons, sliders
from methods import adapting, personalising, preferring, searching, steering
from models import answering, chatting, tuning

from memlib.models.loading import describe_hardware

IN_PYTHON = (answering, chatting, tuning, searching, preferring, personalising, adapting, steering)
PARTS = {part.__name__: part for part in (*IN_PYTHON, contending, sliders, commands, lessons)}


def table_row(work, ours, theirs=None, note=""):
    return f"| {work} | {ours:.3g} s | {f'{theirs / ours:.1f}' if theirs else ''} | {note} |"


if __name__ == "__main__":
    if not PARTS.keys() >= set(sys.argv[1:]):
        sys.exit(f"The parts are {', '.join(PARTS)}.")
    print(describe_hardware(), "| Work | memlib | Times faster than plain | Note |", "|---|---|---|---|", sep="\n")
    for name in sys.argv[1:] or PARTS:
        for row in PARTS[name]():
            print(table_row(*row), flush=True)

"""init, run and figures."""

import argparse
import shutil
import time
lazy from importlib.metadata import metadata

from memlib.errors import MemlibError
from memlib.models.scales import scale_named
from memlib.paths import FIGURES, IS_WRITABLE, MARKER, RUNS, SHIPPED, user_path
lazy from memlib.lessons import runner

PARTS = ("notebooks", "data", "docs", "figures")
IGNORED = ("runs/", "private/", "*.db", "*.db-journal", ".ipynb_checkpoints/", "__pycache__/")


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

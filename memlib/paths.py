"""Where the workbook keeps things."""

import os
from pathlib import Path

WORKBOOK = Path(__file__).resolve().parents[1]
NOTEBOOKS = WORKBOOK / "notebooks"
FIGURES = WORKBOOK / "figures"
RUNS = WORKBOOK / "runs"
DATA = WORKBOOK / "data"
RESULTS = DATA / "results"
CHECKPOINTS = DATA / "checkpoints"


def cache_folder() -> Path:
    """Slow model output and unfinished training: safe to delete, and never in git."""
    return Path(os.environ.get("MEMLIB_CACHE") or RUNS / "cache").expanduser()


def public_data_folder() -> Path:
    return Path(os.environ.get("MEMLIB_DATA") or cache_folder() / "public").expanduser()

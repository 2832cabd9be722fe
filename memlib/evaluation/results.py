"""Recorded results: a table of rows in data/results, and beside it how each method's rows were made."""

import json
import math
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from memlib.memory import MemlibError
from memlib.paths import RESULTS, replacing
lazy from memlib.models.loading import describe_hardware

KEYS = ["method", "seed", "user", "question"]
TEXT_COLUMNS = dict.fromkeys(
    ["method", "dataset", "user", "question", "category", "split", "recalled_on", "test"], "str"
)
# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
FORMULA = r"^(?=['=+\-@\t\r])"


def record(
    name: str, rows: pd.DataFrame, *, command: str, models: Sequence[str], data: str, folder: Path = RESULTS
) -> None:
    """Replace these methods' rows, within these datasets if the rows name any, and leave the rest as they are.

    The answers are left out: they may quote data that is not ours to publish.
    """
    table, notes_file = folder / f"{name}.csv", folder / f"{name}.json"
    rows = rows.drop(columns="answer", errors="ignore")
    variants = _variants(rows)
    if table.exists():
        earlier = recorded(name, folder)
        rows = pd.concat([earlier[~_variants(earlier).isin(variants)], rows], ignore_index=True)
    note = {"command": command, "models": list(models), "data": data, "hardware": describe_hardware()}
    note["versions"] = ", ".join(f"{package} {version(package)}" for package in ("torch", "transformers"))
    notes = json.loads(notes_file.read_text(encoding="utf-8")) if notes_file.exists() else {}
    text = rows.select_dtypes(["str", "object"]).columns
    escaped = rows.assign(**{column: rows[column].replace(FORMULA, "'", regex=True) for column in text})
    _write(table, escaped.round(4).to_csv(index=False, float_format="%.10g", lineterminator="\n"))
    _write(notes_file, json.dumps(notes | dict.fromkeys(variants, note), indent=1, sort_keys=True) + "\n")


def recorded(name: str, folder: Path = RESULTS) -> pd.DataFrame:
    path = folder / f"{name}.csv"
    try:
        rows = pd.read_csv(path, dtype=TEXT_COLUMNS, keep_default_na=False, na_values=[""])
    except (OSError, ValueError) as error:
        raise MemlibError(f"Cannot read the results in {path}. Restore the file, or rerun at full scale.") from error
    if missing := [key for key in ("method", "seed") if key not in rows]:
        raise MemlibError(f"{path} has no column {missing[0]!r}. Results are comma-separated, with the header first.")
    if (unnamed := rows.filter(KEYS).isna().any(axis="columns")).any():
        raise MemlibError(f"{path}, row {unnamed.argmax() + 2}: a key is empty. Remove any blank rows or totals.")
    text = rows.select_dtypes("str").columns
    return rows.assign(**{column: rows[column].str.removeprefix("'") for column in text})


def confirm(live: pd.DataFrame, records: pd.DataFrame, **tolerances: float) -> str:
    """Fail if a method's rows, scored just now, differ from its records on average by more than a metric's tolerance.

    Some room is needed: bfloat16 and float32 processors break near ties differently.
    """
    both = live.merge(records, on=[*KEYS, *{"dataset"}.intersection(live)], suffixes=("", " recorded"))
    if both.empty or len(both) != len(live):
        raise MemlibError(f"The records hold {len(both)} rows for these {len(live)}. Rerun at full scale.")
    found = []
    for metric, tolerance in tolerances.items():
        now, before = both[metric].astype(float), both[f"{metric} recorded"].astype(float)
        # Method by method, or one that is stale could hide among the others.
        gaps = (now - before).abs().mask(now.isna() != before.isna(), math.inf).groupby(_variants(both)).mean().dropna()
        if len(stale := gaps[gaps > tolerance]):
            raise MemlibError(
                f"The records of {', '.join(stale.index)} are stale: {metric} differs by up to {stale.max():.3f} "
                f"a question, over {tolerance}. Rerun at full scale."
            )
        found.append(f"{metric} {gaps.max():.3f} (allowed {tolerance})")
    return f"{len(both)} rows scored live agree with the records. Largest mean difference: {', '.join(found)}."


def _variants(rows: pd.DataFrame) -> pd.Series:
    return rows["method"] + " on " + rows["dataset"] if "dataset" in rows else rows["method"]


def _write(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write_text(text, encoding="utf-8", newline="")

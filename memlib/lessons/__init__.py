"""A lesson's settings: its scale, its models, and what becomes of the rows that it scores."""

import json
import os
import shutil
import tomllib
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import dropwhile
from pathlib import Path

lazy import joblib
lazy import pandas as pd
lazy from IPython import get_ipython

from memlib.methods import MethodFactory
from memlib.models.loading import FETCHED, best_dtype, scale_named
from memlib.paths import DATA, NOTEBOOKS, PACKAGE, RESULTS, RUNS, cache_folder, replacing
lazy from memlib.evaluation.results import record, recorded
lazy from memlib.lessons.plots import set_style
lazy from memlib.models.cpu import release_workers
lazy from memlib.models.language import LanguageModel

ROWS = "MEMLIB_ROWS"  # the runner's folder for the rows that a lesson scores


def _package_digest() -> str:
    files = [*PACKAGE.rglob("*.py"), *DATA.glob("phrases/**/*.toml")]
    return joblib.hash([file.read_bytes() for file in sorted(files) if file.parent.name != ".ipynb_checkpoints"])


def _saved_cells() -> list[str]:
    cells = (cell for file in sorted(NOTEBOOKS.glob("*.ipynb")) for cell in json.loads(file.read_bytes())["cells"])
    return ["".join(cell["source"]).strip() for cell in cells if cell["cell_type"] == "code"]


class Lesson:
    """`models` may name a model for any role of a `Scale`. "" means the scale's own."""

    def __init__(self, number: str, scale: str = "quick", *, public_data: bool = False, **models: str) -> None:
        set_style()
        if shell := get_ipython():  # a widget's callbacks run on another thread than the cells
            shell.events.register("post_run_cell", release_workers)
        usual = scale_named(scale)
        self.scale = replace(usual, **{role: name for role, name in models.items() if name})
        self.is_quick = usual.is_quick
        # Only the models of the shipped records may replace them, or be checked against them.
        self.is_standard = self.scale == usual and scale in ("quick", "full")
        # Whether the lesson's rows and weights come from this run, and not from the shipped records and checkpoints.
        self.is_live = not (self.is_quick and self.is_standard)
        self._command = f"memlib run {number} --scale {scale}" + " -p public_data true" * public_data
        self._command += "".join(f" -p {role} {name}" for role, name in models.items() if name)
        self._code = _package_digest(), _saved_cells()  # now, since this process does not run what is saved later
        self._results = RUNS / scale / "results"
        if self.is_standard:
            self._results = Path(os.environ.get(ROWS, RUNS / scale / "unrecorded"))

    def size[Size](self, quick: Size, full: Size) -> Size:
        return quick if self.is_quick else full

    def model(self, name: str) -> LanguageModel:
        """For experiments: beyond quick, its replies are cached so that the lesson resumes."""
        return LanguageModel(name, cache=not self.is_quick)

    @cached_property
    def factory(self) -> MethodFactory:
        return MethodFactory(self.scale.chat_model, cache=not self.is_quick)

    @property
    def origin(self) -> str:
        """For a plot's caption: where the rows that `table` returns come from."""
        return "Live" if self.is_live else "Recorded"

    @property
    def cache(self) -> Path:
        """For finished work. A change of code or of models starts a new folder, so that nothing old passes for new."""
        history = shell.history_manager.input_hist_raw if (shell := get_ipython()) else []
        run = [cell.strip() for cell in history if cell and not cell.startswith("# Parameters")]
        since_an_edit = list(dropwhile(self._code[1].__contains__, run))
        key = self._code, since_an_edit, repr(self.scale), str(best_dtype())
        return cache_folder() / "lessons" / joblib.hash(key)[:16]

    @property
    def resume_in(self) -> Path | None:
        """Where training saves its progress, beyond quick."""
        return None if self.is_quick else self.cache / "training"

    def folder(self, name: str) -> Path:
        """For weights that the lesson trains. It is outside git."""
        return RUNS / self.scale.name / "checkpoints" / name

    def kept(self, name: str, make: Callable[[], pd.DataFrame], key: object, is_stale: bool = False) -> pd.DataFrame:
        """Beyond quick, each table is made once, so that a lesson resumes variant by variant."""
        if self.is_quick:
            return make()
        file = self.cache / f"{name}-{joblib.hash(repr(key))}.json"
        if is_stale or not file.exists():
            with replacing(file) as unfinished:
                make().to_json(unfinished, orient="table", index=False)
        return pd.read_json(file, orient="table")

    def table(self, name: str, rows: pd.DataFrame) -> pd.DataFrame:
        """The table to plot: the recorded one at quick, and otherwise one that has these rows in it."""
        if self.is_live and self.is_standard and not (self._results / f"{name}.csv").exists():
            self._results.mkdir(parents=True, exist_ok=True)
            for file in RESULTS.glob(f"{name}.*"):
                shutil.copy(file, self._results)
        if len(rows) and (self.is_live or ROWS in os.environ):
            data = tomllib.loads((RESULTS / "tables.toml").read_text(encoding="utf-8")).get(name, "your own")
            record(name, rows, command=self._command, models=sorted(FETCHED), data=data, folder=self._results)
        return self.recorded(name)

    def recorded(self, name: str) -> pd.DataFrame:
        is_own = self.is_live and (self._results / f"{name}.csv").exists()
        return recorded(name, self._results if is_own else RESULTS)

"""A lesson's settings: its scale, its models, and what becomes of the rows that it scores."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import joblib
import pandas as pd
from IPython import get_ipython

from memlib.evaluation.arms import Arms
from memlib.evaluation.results import confirm, record, recorded
from memlib.lessons.look import set_style
from memlib.models.kernels import release_workers
from memlib.models.language import LanguageModel
from memlib.models.scales import scale_named
from memlib.paths import DATA, PACKAGE, RESULTS, RUNS, cache_folder, replacing

# The code and phrases that can move a score. Plots and widgets cannot.
SCORING_CODE = ["*.py", "datasets/**/*.py", "evaluation/*.py", "methods/**/*.py", "models/*.py"]
SCORING_CODE += ["lessons/*/*study.py", "lessons/*/contest.py"]


def code_digest() -> str:
    files = [*(file for pattern in SCORING_CODE for file in PACKAGE.glob(pattern)), *DATA.glob("phrases/**/*.toml")]
    return joblib.hash([file.read_bytes() for file in sorted(files) if file.parent.name != ".ipynb_checkpoints"])[:12]


# Taken on import, since this process does not run what is edited later.
CODE_DIGEST = code_digest()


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
        self.is_standard = self.scale == usual and scale != "gpu"
        # Whether the lesson's rows and weights come from this run, and not from the shipped records and checkpoints.
        self.is_live = not (self.is_quick and self.is_standard)
        self._command = f"memlib run {number} --scale {scale}" + " -p public_data true" * public_data
        self._command += "".join(f" -p {role} {name}" for role, name in models.items() if name)
        self._models = {getattr(self.scale, role) for role in models}

    def size[Size](self, quick: Size, full: Size) -> Size:
        return quick if self.is_quick else full

    def model(self, name: str) -> LanguageModel:
        """For experiments: beyond quick, its replies are cached so that the lesson resumes."""
        return LanguageModel(name, cache=not self.is_quick)

    @cached_property
    def arms(self) -> Arms:
        return Arms(self.scale.chat_model, cache=not self.is_quick)

    @property
    def origin(self) -> str:
        """For a plot's caption: where the rows that `settle` returns come from."""
        return "Live" if self.is_live else "Recorded"

    @property
    def results(self) -> Path:
        return RESULTS if self.is_standard else RUNS / self.scale.name / "results"

    @property
    def cache(self) -> Path:
        """For finished work. A change of code or of models starts a new folder, so that nothing old passes for new."""
        return cache_folder() / "lessons" / f"{CODE_DIGEST}-{joblib.hash(repr(self.scale))[:8]}"

    @property
    def resume_in(self) -> Path | None:
        """Where training saves its progress, beyond quick."""
        return None if self.is_quick else self.cache / "training"

    def folder(self, name: str) -> Path:
        """For weights that the lesson trains. It is outside git."""
        return RUNS / self.scale.name / "checkpoints" / name

    def kept(self, name: str, make: Callable[[], pd.DataFrame], key: object, is_stale: bool = False) -> pd.DataFrame:
        """Beyond quick, each table is made once, so that a lesson resumes arm by arm."""
        if self.is_quick:
            return make()
        file = self.cache / f"{name}-{joblib.hash(repr(key))}.json"
        if is_stale or not file.exists():
            with replacing(file) as unfinished:
                make().to_json(unfinished, orient="table", index=False)
        return pd.read_json(file, orient="table")

    def settle(
        self, name: str, rows: pd.DataFrame, data: str, models: Sequence[str] = (), **tolerances: float
    ) -> pd.DataFrame:
        """At full scale, record the rows. At quick, check them against the records. Returns the rows to plot.

        Give `models` if the rows do not come from the lesson's own.
        """
        if self.is_live:
            models = models or [*sorted(self._models), self.arms.encoder.name]
            record(name, rows, command=self._command, models=models, data=data, folder=self.results)
        elif tolerances:
            print(confirm(rows, recorded(name, self.results), **tolerances))
        return recorded(name, self.results)

"""Running lessons headless through papermill, and failing on what papermill lets pass."""

import ast
import gc
import logging
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import nbformat
import papermill
from nbclient.exceptions import CellTimeoutError, DeadKernelError
from papermill.clientwrap import PapermillNotebookClient
from papermill.engines import Engine, papermill_engines

from memlib.lessons import ROWS
from memlib.memory import MemlibError
from memlib.paths import HEADLESS, NOTEBOOKS, RESULTS

GALLERY = "90_figures"
QUICK_CELL_SECONDS = 1800  # without bfloat16, summarising a LoCoMo conversation takes ten minutes
WIDGET = "application/vnd.jupyter.widget-view+json"
WIDGET_NOTE = "*A widget appears here when you run the notebook.*"


class _Client(PapermillNotebookClient):
    """Sees every error that the kernel shows, even one that a widget catches or an Output widget swallows."""

    cell_number = 0
    error = ""

    def execute_cell(self, cell: Any, index: int, *args: Any, **options: Any) -> Any:
        self.cell_number += cell.cell_type == "code" and "injected-parameters" not in cell.metadata.get("tags", [])
        try:
            executed = super().execute_cell(cell, index, *args, **options)
        except CellTimeoutError:
            self.error = f"it was still running after {self.timeout} seconds"
        except DeadKernelError:
            self.error = "the kernel died, perhaps for lack of memory"
        except Exception:
            if not self.error:
                raise
        if self.error:
            opening = cell.source.partition("\n")[0]
            raise MemlibError(f"failed in code cell {self.cell_number} ({opening}): {self.error}")
        return executed

    def process_message(self, message: Any, cell: Any, index: int) -> Any:
        if message["msg_type"] == "error":
            self.error = self.error or "{ename}: {evalue}".format(**message["content"])
        return super().process_message(message, cell, index)


class _Engine(Engine):
    @classmethod
    def execute_managed_notebook(cls, nb_man: Any, kernel_name: str, **options: Any) -> Any:
        timeout = options["execution_timeout"]
        client = _Client(nb_man, kernel_name=kernel_name, timeout=timeout, startup_timeout=120)
        client.extra_arguments = ["--IPKernelApp.log_level=ERROR"]
        client.extra_arguments += [f"--IPKernelApp.exec_lines=__import__('gc').set_threshold({gc.get_threshold()[0]})"]
        client.shutdown_kernel, client.store_widget_state = "immediate", False
        return client.execute(env=os.environ | {HEADLESS: "1", ROWS: str(options["rows"])})


papermill_engines.register("memlib", _Engine)


def find_lessons(names: Sequence[str], folder: Path = NOTEBOOKS) -> list[Path]:
    """Lessons by number, name or path. With no names, all of them but the gallery."""
    everything = sorted(folder.glob("*.ipynb"))
    if not everything:
        raise MemlibError(f"There are no lessons in {folder}. Get a fresh copy with memlib init DIR.")
    found = []
    for name in names:
        matches = [path for path in everything if name in (path.name, path.stem, path.stem.partition("_")[0])]
        if not matches and not (name.endswith(".ipynb") and Path(name).is_file()):
            raise MemlibError(f"There is no lesson {name!r}. Choose from {', '.join(p.stem for p in everything)}.")
        found += matches or [Path(name)]
    return found or [path for path in everything if path.stem != GALLERY]


def parameters_for(lessons: Sequence[Path], given: Mapping[str, str]) -> list[dict[str, Any]]:
    """Each lesson's share of the given parameters, typed like its defaults. One that no lesson takes is an error."""
    defaults = [_defaults(lesson) for lesson in lessons]
    known = sorted({name for names in defaults for name in names})
    if unknown := [name for name in given if name not in known]:
        takers = ", ".join(lesson.stem for lesson in lessons)
        raise MemlibError(f"Unknown parameter {unknown[0]!r} for {takers}. Choose from: {', '.join(known) or 'none'}.")
    return [{name: _typed(name, given[name], own[name]) for name in given if name in own} for own in defaults]


def _defaults(lesson: Path) -> dict[str, Any]:
    try:
        declared = papermill.inspect_notebook(str(lesson))
        return {name: ast.literal_eval(parameter["default"]) for name, parameter in declared.items()}
    except (OSError, ValueError, SyntaxError, AttributeError, nbformat.ValidationError) as error:
        raise MemlibError(f"{lesson} is not a notebook with plain values for parameters: {error}") from error


def _typed(name: str, text: str, default: Any) -> Any:
    try:
        if isinstance(default, bool):
            return {"true": True, "false": False}[text.lower()]
        return type(default)(text) if isinstance(default, int | float) else text
    except KeyError, ValueError:
        raise MemlibError(f"The parameter {name} takes a value like {default!r}, not {text!r}.") from None


def run_lesson(lesson: Path, executed: Path, parameters: Mapping[str, Any], cell_seconds: int | None = None) -> None:
    """Write an executed copy, which is kept for reading even if a cell fails.

    The rows that the lesson scores are left beside it. Those of a finished run at full scale become the records.
    """
    if executed.resolve() == lesson.resolve():
        raise MemlibError(f"{lesson} is where its executed copy would go. Move it first.")
    executed.parent.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(rows := rows_beside(executed.resolve()), ignore_errors=True)
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    try:
        papermill.execute_notebook(
            lesson.resolve(),
            executed.resolve(),
            dict(parameters),
            engine_name="memlib",
            cwd=lesson.parent,
            progress_bar={"desc": lesson.stem, "disable": None, "leave": False},
            execution_timeout=cell_seconds,
            rows=rows,
        )
    except MemlibError as error:
        raise MemlibError(f"{lesson.stem} {error}\nThe run so far is in {executed}") from error
    nbformat.write(_tidy(nbformat.read(executed, 4)), executed)
    if parameters.get("scale") == "full" and rows.exists():
        shutil.copytree(rows, RESULTS, dirs_exist_ok=True)


def rows_beside(executed: Path) -> Path:
    return executed.parent / "rows" / executed.stem


def _tidy(notebook: Any) -> Any:
    """Leave out timings, paths and widget state, which GitHub cannot show and a reopened notebook cannot use."""
    notebook.metadata = {"kernelspec": notebook.metadata.kernelspec, "language_info": {"name": "python"}}
    for cell in notebook.cells:
        cell.metadata = {"tags": cell.metadata.tags} if cell.metadata.get("tags") else {}
        for output in cell.get("outputs", []):
            if WIDGET in output.get("data", {}):
                output.data = {"text/markdown": WIDGET_NOTE}
    return notebook

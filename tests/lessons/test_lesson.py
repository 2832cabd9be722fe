from contextlib import suppress
from types import SimpleNamespace
from unittest.mock import Mock

import pandas as pd
import pytest
from fakes import notebook_of

from memlib import MemlibError
from memlib.evaluation.results import record, recorded
from memlib.lessons import Lesson
from memlib.lessons.runner import rows_beside, run_lesson

ROWS = pd.DataFrame({"method": "dense", "seed": 0, "user": ["a", "b"], "question": "q", "correct": [1.0, 0.0]})


WRONG = ROWS.assign(correct=1.0)


@pytest.fixture
def shipped(tmp_path, monkeypatch):
    folder = tmp_path / "shipped"
    for name, value in {"RESULTS": folder, "runner.RESULTS": folder, "RUNS": tmp_path / "runs"}.items():
        monkeypatch.setattr(f"memlib.lessons.{name}", value)
    record("toy", pd.concat([ROWS, ROWS.assign(method="none")]), command="", models=[], data="", folder=folder)
    (folder / "tables.toml").write_text('toy = "toy data"')
    return folder


def test_a_quick_lesson_plots_the_records_whatever_the_reader_has_edited(shipped):
    assert Lesson("02").table("toy", WRONG[:1])["correct"].tolist() == [1, 0, 1, 0]


def test_a_full_lesson_plots_its_rows_beside_the_other_methods_and_records_nothing_itself(shipped):
    assert Lesson("02", "full").table("toy", WRONG).groupby("method")["correct"].sum().tolist() == [2, 1]
    assert recorded("toy", shipped)["correct"].sum() == 2


@pytest.mark.parametrize(("scale", "ending", "is_recorded"), [("full", "", 1), ("quick", "", 0), ("full", "1 / 0", 0)])
def test_the_runner_records_a_full_run_that_has_finished(shipped, tmp_path, scale, ending, is_recorded):
    code = "import pandas as pd\nfrom memlib.lessons import Lesson\n"
    code += f"Lesson('02', scale).table('new', pd.DataFrame({WRONG.to_dict('list')}))\n{ending}"
    with suppress(MemlibError):
        run_lesson(notebook_of(code, tmp_path), executed := tmp_path / "out" / "a.ipynb", {"scale": scale})
    assert len(recorded("new", rows_beside(executed))) == 2 and (shipped / "new.csv").exists() == is_recorded


@pytest.mark.parametrize(
    "settings", [{"scale": "gpu"}, {"scale": "small_gpu"}, {"scale": "full", "chat_model": "mine"}, {"chat_model": "a"}]
)
def test_other_models_rows_stay_apart_from_the_records(shipped, settings, tmp_path, monkeypatch):
    monkeypatch.setenv("MEMLIB_ROWS", str(tmp_path / "to be recorded"))
    assert Lesson("02", **settings).table("toy", WRONG)["correct"].tolist() == [1, 1]
    assert not (tmp_path / "to be recorded").exists()


def test_a_kept_table_is_made_again_for_other_models_or_edited_code(monkeypatch, tmp_path):
    made, history = [], [""]
    shell = SimpleNamespace(history_manager=SimpleNamespace(input_hist_raw=history), events=Mock())
    for name, value in {"NOTEBOOKS": tmp_path, "PACKAGE": tmp_path, "get_ipython": lambda: shell}.items():
        monkeypatch.setattr(f"memlib.lessons.{name}", value)

    def keep(scale="full", cell="loss = 1", **models):
        history.append(cell)
        Lesson("02", scale, **models).kept("toy", lambda: made.append(1) or ROWS, "key")
        return len(made)

    notebook_of("loss = 1", tmp_path)
    assert [keep(), keep(), keep("gpu"), keep(reader_model="mine")] == [1, 1, 2, 3]
    (tmp_path / "method.py").write_text("edited = True")
    assert [keep(), keep(cell="loss = 2"), keep()] == [4, 5, 6]
    history.clear()
    notebook_of("loss = 2", tmp_path)
    assert [keep(cell="loss = 2"), keep(cell="loss = 2")] == [7, 7]

import pandas as pd
import pytest

from memlib import MemlibError
from memlib.evaluation.results import recorded
from memlib.lessons.lesson import Lesson, code_digest

ROWS = pd.DataFrame({"method": "dense", "seed": 0, "user": ["a", "b"], "question": "q", "correct": [1.0, 0.0]})


@pytest.fixture
def shipped(tmp_path, monkeypatch):
    monkeypatch.setattr("memlib.lessons.lesson.RESULTS", tmp_path / "shipped")
    monkeypatch.setattr("memlib.lessons.lesson.RUNS", tmp_path / "runs")
    Lesson("02", "full").settle("toy", ROWS, "toy data")
    return tmp_path / "shipped"


def test_a_quick_run_gets_all_the_records(shipped):
    assert len(Lesson("02").settle("toy", ROWS[:1], "toy data", correct=0.1)) == 2


def test_a_quick_run_fails_on_stale_records_and_leaves_them(shipped):
    with pytest.raises(MemlibError, match="stale"):
        Lesson("02").settle("toy", ROWS.assign(correct=1.0), "toy data", correct=0.1)
    assert recorded("toy", shipped)["correct"].tolist() == [1, 0]


@pytest.mark.parametrize(
    "settings", [{"scale": "gpu"}, {"scale": "full", "chat_model": "mine"}, {"chat_model": "mine"}]
)
def test_other_models_never_touch_the_shipped_records(shipped, settings):
    assert Lesson("02", **settings).settle("toy", ROWS.assign(correct=1.0), "toy data")["correct"].tolist() == [1, 1]
    assert recorded("toy", shipped)["correct"].tolist() == [1, 0]


def test_a_kept_table_is_made_again_for_other_models_or_code(monkeypatch, tmp_path):
    monkeypatch.setenv("MEMLIB_CACHE", str(tmp_path))
    made = []

    def keep(scale, **models):
        Lesson("02", scale, **models).kept("toy", lambda: made.append(1) or ROWS, "key")
        return len(made)

    assert [keep("full"), keep("full"), keep("gpu"), keep("full", reader_model="mine")] == [1, 1, 2, 3]
    monkeypatch.setattr("memlib.lessons.lesson.CODE_DIGEST", "edited")
    assert keep("full") == 4


def test_the_digest_follows_methods_and_not_plots_or_jupyters_backups(monkeypatch, tmp_path):
    monkeypatch.setattr("memlib.lessons.lesson.PACKAGE", tmp_path)
    digests = [code_digest()]
    for name in ("lessons/plots.py", "methods/.ipynb_checkpoints/loss-checkpoint.py", "methods/prime/loss.py"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("changed = True")
        digests.append(code_digest())
    assert digests[0] == digests[1] == digests[2] != digests[3]

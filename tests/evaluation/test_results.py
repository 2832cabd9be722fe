import csv
import json
import math
import os
from pathlib import Path

import pandas as pd
import pytest

from memlib import MemlibError
from memlib.datasets.benchmarks import load_locomo
from memlib.evaluation.harness import evaluate
from memlib.evaluation.results import KEYS, confirm, record, recorded
from memlib.models.language import LanguageModel
from memlib.models.loading import READER_MODEL
from memlib.models.reader import Reader
from memlib.paths import RESULTS


def rows(method, scores, user="007", **columns):
    table = {"method": method, "seed": 0, "user": user, "question": [f"q{n}" for n in range(len(scores))]}
    return pd.DataFrame(table | {"f1": scores} | columns)


def save(folder, table, command="memlib run 02"):
    record("scores", table, command=command, models=["a model"], data="some data", folder=folder)
    return recorded("scores", folder)


def test_a_run_replaces_only_its_own_methods(tmp_path):
    save(tmp_path, pd.concat([rows("none", [0.0]), rows("dense", [0.5, 0.25])]))
    table = save(tmp_path, rows("dense", [1.0]), command="again")
    assert table[["method", "user", "f1"]].to_numpy().tolist() == [["none", "007", 0.0], ["dense", "007", 1.0]]
    notes = json.loads((tmp_path / "scores.json").read_text())
    assert (notes["none"]["command"], notes["dense"]["command"]) == ("memlib run 02", "again")
    assert notes["dense"]["hardware"]


def test_a_run_on_one_dataset_keeps_the_other(tmp_path):
    save(tmp_path, rows("dense", [0.5], dataset="locomo"))
    assert list(save(tmp_path, rows("dense", [1.0], dataset="simulated"))["dataset"]) == ["locomo", "simulated"]


def test_answers_are_never_recorded(tmp_path):
    assert "answer" not in save(tmp_path, rows("dense", [1.0], answer="a quotation"))


@pytest.mark.parametrize("user", ["=1+1", "'quoted", "@home", "-1", "NA", 'a,"b"'])
def test_text_stays_text_in_a_spreadsheet_and_reads_back_whole(tmp_path, user):
    save(tmp_path, rows("dense", [-0.5], user))
    table = save(tmp_path, rows("none", [0.0]))
    assert (table["user"][0], table["f1"][0]) == (user, -0.5)
    assert next(csv.DictReader((tmp_path / "scores.csv").read_text().splitlines()))["user"][0] not in "=@-"


def test_missing_results_are_named(tmp_path):
    with pytest.raises(MemlibError, match="scores.csv"):
        recorded("scores", tmp_path)


@pytest.mark.parametrize("extra", ["Total,0,,,1.5", ",,,,"])
def test_a_row_added_in_a_spreadsheet_is_refused(tmp_path, extra):
    (tmp_path / "scores.csv").write_text(f"method,seed,user,question,f1\ndense,0,a,q0,1\n{extra}\n")
    with pytest.raises(MemlibError, match="row 3"):
        recorded("scores", tmp_path)


def test_live_rows_within_tolerance_pass():
    assert "0.025" in confirm(rows("dense", [0.5, 0.95]), rows("dense", [0.5, 1.0, 0.0]), f1=0.05)


@pytest.mark.parametrize("live", [rows("dense", [1.0, 0.0]), rows("dense", [0.0, math.nan]), rows("other", [0.0])])
def test_stale_or_absent_records_fail(live):
    with pytest.raises(MemlibError, match="Rerun"):
        confirm(live, rows("dense", [0.0, 1.0]), f1=0.05)


def test_one_stale_method_cannot_hide_among_fresh_ones():
    fresh = [rows(f"method {number}", [1.0, 1.0]) for number in range(20)]
    with pytest.raises(MemlibError, match="records of dense are stale"):
        confirm(pd.concat([*fresh, rows("dense", [0.0, 0.0])]), pd.concat([*fresh, rows("dense", [1.0, 1.0])]), f1=0.1)


@pytest.mark.parametrize("name", sorted(path.stem for path in RESULTS.glob("*.csv")))
def test_shipped_results_have_one_row_a_question_and_a_note_for_each_method(name):
    table, notes = recorded(name), json.loads((RESULTS / f"{name}.json").read_text())
    assert not table.duplicated([column for column in [*KEYS, "step"] if column in table]).any()
    assert set(table["method"]) == {variant.partition(" on ")[0] for variant in notes}


# The records of public benchmarks, scored again wherever MEMLIB_DATA holds the data.

needs_locomo = pytest.mark.skipif(
    not Path(os.environ.get("MEMLIB_DATA", "-"), "locomo").exists(), reason="MEMLIB_DATA lacks LoCoMo"
)


def test_every_method_was_asked_every_locomo_question():
    asked = recorded("locomo").groupby("method")["f1"].count()
    assert {"none", "recent", "dense", "memorybank", "hybrid", "hybrid_reranked", "oracle"} <= set(asked.index) and set(
        asked
    ) == {1986}


@needs_locomo
@pytest.mark.parametrize("method", ["dense", "hybrid", "oracle"])
def test_locomo_rows_score_the_same_today(method):
    live = evaluate(method, [load_locomo().conversations[1].asking(every=6)], Reader(LanguageModel(READER_MODEL)))
    assert "agree" in confirm(live, recorded("locomo"), recall_at_5=0.06, f1=0.12)

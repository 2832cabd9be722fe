"""The records of public benchmarks, scored again wherever MEMLIB_DATA holds the data."""

import os
from pathlib import Path

import pytest

from memlib.datasets.benchmarks import load_locomo
from memlib.evaluation.harness import evaluate
from memlib.evaluation.results import confirm, recorded
from memlib.models.language import LanguageModel
from memlib.models.loading import READER_MODEL
from memlib.models.reader import Reader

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

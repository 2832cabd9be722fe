import json
import os
from datetime import datetime
from pathlib import Path

import pytest

from memlib import MemlibError
from memlib.cli import main
from memlib.datasets.benchmarks import read_benchmark

SAMPLE = Path(os.environ.get("MEMLIB_DATA", "-"), "formats/longmemeval/oracle_2_records.json")
RECORD = {
    "question_id": "a1",
    "question_type": "single-session-user",
    "question": "How many hens do I keep?",
    "answer": 4,
    "question_date": "2023/05/30 (Tue) 08:08",
    "haystack_dates": ["2023/05/02 (Tue) 10:00", "2023/05/30 (Tue) 09:00"],
    "haystack_session_ids": ["same", "same"],
    "haystack_sessions": [
        [{"role": "user", "content": "Fix my tax form."}, {"role": "assistant", "content": "Gladly."}],
        [{"role": "user", "content": "I keep 4 hens.", "has_answer": True}],
    ],
}


def saved(folder, *records):
    (folder / "lme.json").write_text(json.dumps(records))
    return folder / "lme.json"


def test_a_record_is_a_conversation_whose_whole_history_can_be_heard(tmp_path):
    benchmark = read_benchmark(saved(tmp_path, RECORD))
    [question] = benchmark.conversations[0].questions
    assert (question.answer, question.evidence, question.time) == ("4", ("2.1",), datetime(2023, 5, 30, 9))
    assert benchmark.repairs["questions moved to after their last session"] == 1


def test_evaluate_uses_hybrid_and_sets_abstention_apart(tmp_path, capsys):
    main(["evaluate", str(saved(tmp_path, RECORD, RECORD | {"question_id": "a1_abs"})), "--retrieval-only", "--json"])
    report = json.loads(capsys.readouterr().out)
    assert (report["method"], report["overall"]["questions"]) == ("hybrid", 1)
    assert report["overall"]["recall_at_5"]["mean"] == 1 and report["categories"]["abstention"]["questions"] == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"question_date": "soon"}, "a1: the time 'soon'"),
        ({"haystack_dates": []}, "length"),
        ({"question": 1}, "question"),
    ],
)
def test_a_broken_record_is_named(tmp_path, change, message):
    with pytest.raises(MemlibError, match=message):
        read_benchmark(saved(tmp_path, RECORD | change))


@pytest.mark.skipif(not SAMPLE.exists(), reason="MEMLIB_DATA lacks the sample")
def test_the_released_format():
    questions = [one.questions[0] for one in read_benchmark(SAMPLE).conversations]
    assert [(one.category, len(one.evidence)) for one in questions] == [("knowledge-update", 2), ("abstention", 0)]

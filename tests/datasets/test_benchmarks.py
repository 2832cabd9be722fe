import json
import os
from collections import Counter
from datetime import datetime
from pathlib import Path

import pytest

from memlib import MemlibError
from memlib.cli import main
from memlib.datasets.benchmarks import ADVERSARIAL, CATEGORIES, load_locomo, load_memorybank, read_benchmark
from memlib.evaluation.harness import score_answer
from memlib.paths import public_data_folder

SESSIONS = {
    "speaker_a": "Ann",
    "speaker_b": "Bob",
    "session_10_date_time": "12:05 am on 3 June, 2021",
    "session_10": [{"speaker": "Bob", "dia_id": "D10:1", "text": "Look!", "blip_caption": "a photo of a kiln"}],
    "session_2_date_time": "4:30 pm on 9 April, 2021",
    "session_2": [{"speaker": "Ann", "dia_id": "D2:1", "text": "I bought an oboe."}],
    "session_11_date_time": "1:00 pm on 9 July, 2021",
}
QUESTION = {"question": "What did Ann buy?", "answer": "an oboe", "evidence": ["D2:1"], "category": 4}
SAMPLE = {"sample_id": "conv-1", "conversation": SESSIONS, "qa": [QUESTION], "observation": {"session_2": "a note"}}


@pytest.fixture
def load(tmp_path):
    def write_and_load(*samples):
        (tmp_path / "small.json").write_text(json.dumps(samples))
        return load_locomo(tmp_path / "small.json")

    return write_and_load


@pytest.fixture
def real():
    if not (public_data_folder() / "locomo/locomo10.json").exists():
        pytest.skip("MEMLIB_DATA does not hold LoCoMo")
    return load_locomo()


def questions(benchmark):
    return [question for conversation in benchmark.conversations for question in conversation.questions]


def test_turns_are_dated_ordered_and_captioned(load):
    test, dev = load(SAMPLE, SAMPLE | {"sample_id": "conv-26"}).conversations
    assert [(turn.line, turn.time, turn.role) for turn in test.turns] == [
        ("Ann: I bought an oboe.", datetime(2021, 4, 9, 16, 30), "user"),
        ("Bob: Look! [shares a photo of a kiln]", datetime(2021, 6, 3, 0, 5), "user"),
    ]
    assert test.questions[0].time == datetime(2021, 6, 4, 0, 5)
    assert (test.split, dev.split) == ("test", "dev")


def test_faulty_labels_are_repaired_and_counted(load):
    evidence = [["D2:1; D10:1"], ["D:2:1"], ["D10:01"], ["D2:1", "D7:7", "D"], []]
    benchmark = load(
        SAMPLE | {"qa": [*(QUESTION | {"evidence": ids} for ids in evidence), QUESTION | {"answer": 2021}]}
    )
    assert [q.evidence for q in questions(benchmark)] == [
        ("D2:1", "D10:1"),
        ("D2:1",),
        ("D10:1",),
        ("D2:1",),
        (),
        ("D2:1",),
    ]
    assert questions(benchmark)[-1].answer == "2021"
    assert list(benchmark.repairs.values()) == [4, 1, 1]


@pytest.mark.parametrize(
    ("trap", "answer", "correct"),
    [
        ("an oboe", "unknown", 1),
        ("an oboe", "an oboe", 0),
        ("an oboe", "I am not sure, perhaps an oboe", 0),
        ("No", "No information", 1),
        ("No", "No", 0),
        ("not stated", "That is not stated", 1),
    ],
)
def test_an_adversarial_question_is_to_be_declined(trap, answer, correct, load):
    asked = {"question": "What did Bob buy?", "adversarial_answer": trap, "evidence": ["D2:1"], "category": 5}
    (question,) = questions(load(SAMPLE | {"qa": [asked]}))
    assert question.category == ADVERSARIAL and score_answer(question, answer)["correct"] == correct


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ([], "no questions"),
        ([SAMPLE, SAMPLE], "twice"),
        ([{"title": "another format"}], "not a LoCoMo file"),
        ([SAMPLE | {"qa": [QUESTION | {"category": 6}]}], "0/qa/0/category"),
        ([SAMPLE | {"conversation": {}}], "no turns"),
        ([SAMPLE | {"conversation": SESSIONS | {"session_2_date_time": "Friday"}}], "session_2: the time 'Friday'"),
        ([SAMPLE | {"conversation": SESSIONS | {"session_2": [{"text": "hi"}]}}], "session_2 is not a list of turns"),
    ],
)
def test_a_bad_file_is_explained(samples, message, load):
    with pytest.raises(MemlibError, match=message):
        load(*samples)


def test_the_real_files_categories_and_faults(real):
    assert Counter(CATEGORIES[question.category] for question in questions(real)) == {
        "multi-hop": 282, "temporal": 321, "open-domain": 96, "single-hop": 841, "adversarial": 446,
    }  # fmt: skip
    assert real.repairs == {
        "questions with malformed or dangling evidence": 9,
        "questions with no evidence": 4,
        "numeric answers turned into text": 6,
    }
    assert sum(len(conversation.turns) for conversation in real.conversations) == 5882


def test_always_declining_earns_22_percent_of_the_real_file_and_all_of_it_adversarial(real):
    earned = [question.category for question in questions(real) if score_answer(question, "unknown")["correct"]]
    assert earned == [ADVERSARIAL] * 446 and round(100 * len(earned) / len(questions(real))) == 22


LONGMEMEVAL = Path(os.environ.get("MEMLIB_DATA", "-"), "formats/longmemeval/oracle_2_records.json")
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


@pytest.mark.skipif(not LONGMEMEVAL.exists(), reason="MEMLIB_DATA lacks the sample")
def test_the_released_format():
    questions = [one.questions[0] for one in read_benchmark(LONGMEMEVAL).conversations]
    assert [(one.category, len(one.evidence)) for one in questions] == [("knowledge-update", 2), ("abstention", 0)]


HISTORY = {" Ana ": {"history": {"2023-05-02": [{"query": "I ski. ", "response": "Nice."}]}, "summary": "unread"}}
needs_released = pytest.mark.skipif(
    not Path(os.environ.get("MEMLIB_DATA", "-"), "memorybank").exists(), reason="MEMLIB_DATA lacks the released files"
)


def write(folder, probes='{"Ana": ["What sport?"]}\n\n'):
    (folder / "memory_bank_en.json").write_text(json.dumps(HISTORY))
    if probes:
        (folder / "probing_questions_en.jsonl").write_text(probes)
    return folder / "memory_bank_en.json"


def test_names_are_trimmed_and_other_files_get_no_labels(tmp_path):
    benchmark = read_benchmark(write(tmp_path))
    [user] = benchmark.conversations
    assert [turn.line for turn in user.turns] == ["Ana: I ski.", "assistant: Nice."]
    assert [(one.text, one.evidence) for one in user.questions] == [("What sport?", ())]
    assert benchmark.repairs["names with stray spaces"] == 1


@pytest.mark.parametrize(
    ("probes", "message"), [("", "probing_questions_en"), ('{"Bo": ["Hm?"]}', "'Bo'"), ("{", "probing")]
)
def test_bad_questions_are_named(tmp_path, probes, message):
    with pytest.raises(MemlibError, match=message):
        read_benchmark(write(tmp_path, probes))


@needs_released
@pytest.mark.parametrize("language", ["en", "zh"])
def test_every_label_names_a_released_turn(language):
    benchmark = load_memorybank(language)
    users = benchmark.conversations
    assert (benchmark.language, len(users), sum(len(user.turns) for user in users)) == (language, 15, 2 * 566)
    labelled = [(user, one) for user in users for one in user.questions if one.evidence]
    assert len(labelled) > 90 and all(
        {turn.id for turn in user.turns}.issuperset(one.evidence) for user, one in labelled
    )

import json
import os
from pathlib import Path

import pytest

from memlib import MemlibError
from memlib.datasets.benchmarks import load_memorybank, read_benchmark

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

import json
import subprocess
import sys

import pytest
from fakes import FAULTS

from memlib.cli import main
from memlib.paths import cache_folder


def sample(name, pet):
    turns = [f"I adopted a {pet} last week.", "How lovely!", "The tax forms are due soon.", "Good luck with those."]
    return {
        "sample_id": name,
        "conversation": {
            "session_1_date_time": "1:56 pm on 8 May, 2023",
            "session_1": [
                {"dia_id": f"D1:{number}", "speaker": ("Ana", "Ben")[number % 2], "text": text}
                for number, text in enumerate(turns)
            ],
        },
        "qa": [
            {"question": "Which animal did Ana adopt?", "answer": pet, "category": 4, "evidence": ["D1:0"]},
            {"question": "Which animal did Ben adopt?", "adversarial_answer": pet, "category": 5, "evidence": ["D1:0"]},
        ],
    }


@pytest.fixture
def benchmark(tmp_path):
    path = tmp_path / "two.json"
    path.write_text(json.dumps([sample("a", "cat"), sample("b", "dog")]))
    return str(path)


def refusal(*arguments):
    with pytest.raises(SystemExit) as stopped:
        main(arguments)
    assert isinstance(stopped.value.code, str) and stopped.value.code.startswith("memlib: ")
    return stopped.value.code


@pytest.mark.parametrize(("method", "recall"), [("dense", 1), ("oracle", 1), ("none", 0), ("wrong_user", 0)])
def test_retrieval_is_reported_by_category_without_the_adversarial_questions(benchmark, capsys, method, recall):
    main(["evaluate", benchmark, "--method", method, "--retrieval-only", "--json"])
    summary = json.loads(capsys.readouterr().out)
    assert summary["overall"]["questions"] == 2 and set(summary["categories"]) == {"4", "5"}
    assert summary["overall"]["recall_at_5"] == {"mean": recall, "low": recall, "high": recall}
    assert "f1" not in summary["overall"]


def test_memorybank_reports_answers_and_resumes_without_its_models(
    benchmark, capsys, tiny_causal, tiny_seq2seq, monkeypatch
):
    arguments = ["evaluate", benchmark, "--method", "memorybank", "--writer", tiny_causal, "--reader", tiny_seq2seq]
    arguments.append("--cache")
    main(arguments)
    first = capsys.readouterr().out
    assert all(word in first for word in ("recall@5", "recall@10", "answer F1", "single-hop", "adversarial", "misread"))
    monkeypatch.delattr("memlib.models.language.LanguageModel._generate_batch")
    main(arguments)
    assert capsys.readouterr().out.split("Recall takes")[0] == first.split("Recall takes")[0]


def test_a_class_in_the_working_folder_is_scored(benchmark, capsys, tmp_path, monkeypatch):
    (tmp_path / "my_memory.py").write_text("from memlib.methods.baselines import Recent\nclass Mine(Recent): ...\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    main(["evaluate", benchmark, "--method", "my_memory:Mine", "--retrieval-only", "--json"])
    assert json.loads(capsys.readouterr().out)["overall"]["recall_at_5"]["mean"] == 1


def test_bad_input_gets_one_message(benchmark, tmp_path):
    broken = tmp_path / "broken.json"
    broken.write_text('[{"sample_id": ')
    assert "missing.json" in refusal("evaluate", "missing.json", "--method", "dense")
    assert "broken.json" in refusal("evaluate", str(broken), "--method", "dense")
    assert "Unknown method 'dence'" in refusal("evaluate", benchmark, "--method", "dence", "--retrieval-only")
    assert "Cannot load the model" in refusal("evaluate", benchmark, "--method", "dense", "--reader", str(tmp_path))
    assert "no lesson '99'" in refusal("run", "99")
    assert "Unknown parameter 'scael'" in refusal("run", "00", "-p", "scael", "quick")
    assert "Unknown scale 'huge'" in refusal("run", "00", "-p", "scale", "huge")
    assert "--save" in refusal("run", "10", "--save", "-p", "public_data", "true")


def test_help_and_import_do_not_load_torch():
    code = "import sys, memlib.cli as cli\ntry: cli.main(['--help'])\nfinally: print('torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "evaluate" in done.stdout and done.stdout.endswith("False\n")


def test_evaluating_private_chats_leaves_nothing_on_disk_unless_asked(tiny_seq2seq):
    command = ["evaluate", str(FAULTS / "private-benchmark.json"), "--method", "recent", "--reader", tiny_seq2seq]
    main(command)
    assert not list(cache_folder().rglob("*"))
    main([*command, "--cache"])
    assert (cache_folder() / "replies.db").exists()

import io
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


CSV = "speaker,text,time\nAna,My locker word is quince\x1b[2J,2024-03-04\nAna,I play the oboe,2024-03-09\n"
OWN = """
from memlib import Entry, Recall

class Latest:
    def observe(self, turns): self.turns = list(turns)
    def recall(self, query, *, now, k=5): return Recall.of([Entry.from_turns(self.turns[-1:])])
    def forget(self, turn_ids): ...
"""


@pytest.fixture
def memlib(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text(CSV)
    (tmp_path / "own_latest.py").write_text(OWN)

    def run(*arguments, store="s.db"):
        main([*arguments, "--store", store])
        return capsys.readouterr().out

    assert json.loads(run("import", "a.csv", "--json")) == {"imported": 2, "skipped": 0, "reasons": {}, "undated": 0}
    return run


def test_recall_shows_the_id_that_forget_takes(memlib, tmp_path):
    found = memlib("recall", "What is my locker word?", "-k", "1")
    assert "[4 March 2024] Ana: My locker word is quince" in found and "\x1b" not in found
    memlib("forget", found.split()[0])
    assert b"quince" not in (tmp_path / "s.db").read_bytes()
    assert [list(json.loads(line)) for line in memlib("export").splitlines()] == [
        ["id", "speaker", "text", "time", "session"]
    ]


def test_recall_as_of_a_day_and_with_ones_own_method(memlib):
    assert "oboe" not in memlib("recall", "oboe", "--now", "2024-03-05")
    assert json.loads(memlib("recall", "x", "--method", "own_latest:Latest", "--json"))[0]["text"].endswith("oboe")


@pytest.mark.parametrize("method", ["hybrid", "own_latest:Latest"])
def test_a_chat_is_stored_and_can_be_recalled_at_once(memlib, monkeypatch, tiny_causal, method):
    monkeypatch.setattr("sys.stdin", io.StringIO("I keep bees.\n\n"))
    assert memlib("chat", "--model", tiny_causal, "--method", method).strip()
    assert len(memlib("export").splitlines()) == 4 and "I keep bees." in memlib("recall", "bees")


def test_users_are_kept_apart(memlib):
    assert memlib("export", "--user", "ben") == "" and "Imported 2" in memlib("import", "a.csv", "--user", "ben")


def test_a_mistyped_store_or_id_is_an_error_and_changes_nothing(memlib, tmp_path):
    with pytest.raises(SystemExit, match="no store"):
        memlib("export", store="typo.db")
    before = memlib("export")
    with pytest.raises(SystemExit, match="Nothing was erased"):
        memlib("forget", json.loads(before.splitlines()[0])["id"], "typo")
    assert memlib("export") == before and not (tmp_path / "typo.db").exists()

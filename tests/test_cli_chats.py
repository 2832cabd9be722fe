import io
import json

import pytest

from memlib.cli import main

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

import json
import os
from collections import Counter
from pathlib import Path

import pytest

from memlib import MemlibError
from memlib.datasets.dialogues import (
    FILLER,
    IMPLIED,
    STATED,
    Dialogue,
    load_ccpe,
    load_counsel_chat,
    load_msc,
    load_oasst1,
    load_prefeval,
    load_supportive,
)

needs_data = pytest.mark.skipif("MEMLIB_DATA" not in os.environ, reason="MEMLIB_DATA is not set")
DIALOGUE = (
    "\nSYSTEM\tWhat do you watch?\tOTHER\t\nUSER\tPuppet shows are great.\tENTITY_PREFERENCE+X\t3,3\n"
    "USER\tThe Sock.\tENTITY_NAME+X\t3\nUSER\tOne moment.\tOTHER\t3\nUSER\tOVERALL\tOTHER\t3\n"
)


def saved(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


@pytest.mark.parametrize("text", [DIALOGUE * 5, "\ufeff" + (DIALOGUE * 5).replace("\n", "\r\n")])
def test_ccpe_keeps_two_labels_and_sets_a_fifth_aside(text, tmp_path):
    path = saved(tmp_path / "c.txt", text)
    assert [(one.text, one.label, one.before) for one in load_ccpe("dev", path)] == [
        ("Puppet shows are great.", 1, "What do you watch?"),
        ("One moment.", 0, "What do you watch?"),
    ]
    assert {one.group for one in load_ccpe("test", path)} == {"d1", "d2", "d3", "d4"}


def test_ccpe_names_a_bad_line_and_has_no_training_split(tmp_path):
    with pytest.raises(MemlibError, match="line 2"):
        load_ccpe(path=saved(tmp_path / "c.txt", DIALOGUE.replace("\t", ",")))
    with pytest.raises(MemlibError, match="Nothing is trained"):
        load_ccpe("train")


@pytest.mark.parametrize("load", [load_ccpe, load_msc, load_oasst1])
@pytest.mark.parametrize("text", ["", "USER\tOTHER\t3,3", '{"input": "Hi", "output": "", "lang": "en"}'])
def test_an_empty_or_misshapen_file_is_refused(load, text, tmp_path):
    with pytest.raises(MemlibError, match="odd.txt"):
        load(path=saved(tmp_path / "odd.txt", text))


def test_msc_labels_a_turn_that_has_a_persona(tmp_path):
    chat = {"dialog": [{"text": "Hi"}, {"text": "I knit socks", "persona_text": "I knit."}]}
    turns = load_msc(path=saved(tmp_path / "m.txt", json.dumps(chat) + "\n\n"))
    assert [(one.text, one.label, one.before) for one in turns] == [("Hi", 0, ""), ("I knit socks", 1, "Hi")]
    with pytest.raises(MemlibError, match="line 2"):
        load_msc(path=saved(tmp_path / "m.txt", json.dumps(chat) + "\n{"))


def test_oasst1_keeps_english_threads(tmp_path):
    thread = {"input": "### Human: Hi ### Assistant: Yes? ### Human: Bye ### Assistant:", "output": "Ta", "lang": "en"}
    [kept] = load_oasst1(saved(tmp_path / "o.jsonl", f"{json.dumps(thread)}\n{json.dumps(thread | {'lang': 'es'})}"))
    assert [(turn.role, turn.text) for turn in kept.turns[2:]] == [("user", "Bye"), ("assistant", "Ta")]


@pytest.fixture
def prefeval(tmp_path):
    stated = {"preference": "No soup.", "question": "Lunch?", "classification_task_options": [*"abcd"]}
    choice = {"query": "Food?", "assistant_options": "1, 2", "user_selection": "2", "assistant_acknowledgment": "OK"}
    filler = [{"role": role, "content": "Hm."} for role in ("user", "assistant") * 3]
    saved(tmp_path / STATED / "food.json", json.dumps([stated] * 200))
    saved(tmp_path / IMPLIED / "food.json", json.dumps([{"conversation": choice}] * 200))
    saved(tmp_path / FILLER, json.dumps([{"conversation": filler}]))
    return tmp_path


def test_prefeval_shuffles_its_options(prefeval):
    questions = [item.questions[0] for item in load_prefeval(folder=prefeval)]
    assert {question.answer for question in questions} == {"a"}
    assert 0.15 < sum(question.options[0] == "a" for question in questions) / 200 < 0.35


def test_prefeval_puts_filler_after_the_preference(prefeval):
    item = load_prefeval("implied", 4, prefeval)[0]
    assert [turn.text for turn in item.turns] == ["Food?", "1, 2", "2", "OK", *["Hm."] * 4]
    assert [turn.text for turn in item.turns if turn.id in item.questions[0].evidence] == ["2"]
    with pytest.raises(MemlibError, match="from 0 to 6"):
        load_prefeval(filler=7, folder=prefeval)


@needs_data
def test_the_released_files_load_whole():
    assert Counter(turn.label for turn in load_ccpe() + load_ccpe("dev")) == {1: 3393, 0: 963}
    assert len(load_msc()) > 5000 and len(load_oasst1()) == 419
    assert [len(load_prefeval(form, 100)) for form in ("stated", "implied")] == [1000, 1000]


HEADER = "questionTitle,questionText,therapistInfo,answerText,split\n"


def test_no_message_is_in_two_splits():
    dialogues = load_supportive()
    assert len({one.message for one in dialogues}) == len(dialogues) == 300
    assert Counter(one.split for one in dialogues) == {"train": 240, "dev": 24, "test": 36}


def test_counsel_chat_leaves_out_who_answered(tmp_path):
    (path := tmp_path / "chat.csv").write_text(HEADER + 'Tired,I cannot sleep.,Dr Name,"Rest,\nfirst.",val\n,,,,\n')
    assert load_counsel_chat(path) == [Dialogue("dev", "Tired I cannot sleep.", "Rest, first.")]


@pytest.mark.parametrize(
    ("text", "message"), [("a,b\n1,2\n", "not CounselChat"), (HEADER + "a,b,c,d,later\n", "'later'")]
)
def test_another_file_is_refused(tmp_path, text, message):
    (path := tmp_path / "chat.csv").write_text(text)
    with pytest.raises(MemlibError, match=message):
        load_counsel_chat(path)


@pytest.mark.skipif(not Path(os.environ.get("MEMLIB_DATA", "-"), "counsel_chat").exists(), reason="not in MEMLIB_DATA")
def test_the_released_answers_all_load():
    dialogues = load_counsel_chat()
    assert len(dialogues) == 2129 and {one.split for one in dialogues} == {"train", "dev", "test"}

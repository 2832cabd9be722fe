import os
from collections import Counter
from pathlib import Path

import pytest

from memlib import MemlibError
from memlib.datasets.dialogues import Dialogue, load_counsel_chat, load_supportive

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

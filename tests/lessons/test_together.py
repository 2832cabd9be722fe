from dataclasses import replace

import pytest
from fakes import FAULTS, day, said

from memlib import Hybrid
from memlib.datasets import Conversation, Question
from memlib.lessons import Lesson
from memlib.lessons.studies import Contest
from memlib.lessons.together import Arena, ArenaWidget, OwnChats, SignalWidget, draw_signals
from memlib.store import Store

TURNS = (said("cat", "My cat is called <Pepper>."), *(said(f"t{n}", "Nice weather.", 2 + n) for n in range(12)))
ASKED = Question("q", "What is my cat called?", day(20), "fact", "Pepper", ("cat",), rivals=("Salt",))


@pytest.fixture(scope="module")
def arena():
    return Arena(Contest(Lesson("51")), Conversation("ana", TURNS, (ASKED,)))


def test_a_wrong_answer_is_blamed_on_its_stage(arena):
    verdicts = arena.duel(ASKED, "hybrid", "recent", "none").loc["Verdict"]
    assert verdicts.str.partition(".")[0].tolist() == ["Right", "Wrong: not retrieved", "Wrong: never stored"]


def test_the_widget_shows_text_as_text_and_does_not_score_a_typed_question(arena):
    widget = ArenaWidget(arena, ["hybrid", "dense"])
    widget.go.click()
    assert "★" in widget.result.value and "&lt;Pepper&gt;" in widget.result.value
    widget.own.value = "How is the weather?"
    widget.go.click()
    assert "Not scored" in widget.result.value and "★" not in widget.result.value


def test_options_that_the_question_does_not_name_are_lettered(arena):
    _, posed = arena.contest.pose(replace(ASKED, options=("Salt", "Pepper")))
    assert (posed.options, posed.answer) == (("(A)", "(B)"), "(B)") and "(B) Pepper" in posed.text


def test_the_signal_picture_adds_up_to_the_memorys_own_score():
    memory = Hybrid()
    memory.observe(TURNS)
    [marks] = draw_signals(memory, ASKED.text, ASKED.time).axes[0].lines
    assert marks.get_xdata()[0] == pytest.approx(memory.recall(ASKED.text, now=ASKED.time).entries[0].score)
    widget = SignalWidget(memory, ASKED.text, ASKED.time)
    before, widget.steps[0].value = widget.picture.value, False
    assert widget.picture.value != before


CSV = "speaker,text,time\nAna,I absolutely love jazz.,03/04/2024\nassistant,Noted.,03/04/2024\n"


@pytest.fixture
def widget(tmp_path, tiny_causal):
    (tmp_path / "a.csv").write_text(CSV)
    widget = OwnChats(tmp_path / "private" / "chats.db", tiny_causal)
    widget.path.value = str(tmp_path / "a.csv")
    widget.load.click()
    assert "ambiguous" in widget.status.value and not (tmp_path / "private" / "chats.db").exists()
    widget.order.value = "dmy"
    widget.load.click()
    return widget


def test_every_view_shows_the_import(widget):
    for view in ("Decay map", "Timeline"):
        widget.view.value = view
        assert bytes(widget.panel.children[0].value).startswith(b"\x89PNG")
    widget.view.value = "Preferences"
    assert "likes jazz" in widget.panel.children[0].value


def test_a_search_follows_an_erasure_and_is_never_saved_with_the_notebook(widget, tmp_path):
    widget.view.value, widget.query.value = "Search", "jazz"
    assert "3 April 2024" in widget.panel.children[1].value and "jazz" not in str(widget._repr_mimebundle_())
    store = Store(tmp_path / "private" / "chats.db")
    store.forget([store.turns()[0].id])
    widget.query.value = "love jazz"
    assert "absolutely" not in widget.panel.children[1].value


def test_the_chat_recalls_the_import_and_adds_to_it(widget, tmp_path):
    widget.view.value = "Chat"
    chat = widget.panel.children[1]
    chat.message.value = "What music do I love?"
    chat.submit()
    assert "jazz" in chat.recalled.value and len(Store(tmp_path / "private" / "chats.db").turns()) == 4


def upload(widget, name, content):
    file = {"name": name, "type": "", "size": len(content), "content": memoryview(content), "last_modified": day(1)}
    widget.upload.value = [file]
    return widget.status.value


def test_a_broken_upload_is_named_and_the_same_file_can_come_twice(widget):
    refusal = upload(widget, "broken.zip", b"PK\x03")
    assert "Cannot read broken.zip" in refusal and widget.panel.children
    sheet = (FAULTS / "ids-january.csv").read_bytes()
    assert "Imported 2" in upload(widget, "a.csv", sheet) and "already stored" in upload(widget, "a.csv", sheet)


def test_erasing_clears_the_page_and_holds_after_a_restart(widget, tmp_path, tiny_causal):
    store = tmp_path / "private" / "chats.db"
    widget.view.value, widget.query.value, widget.ids.value = "Search", "jazz", "typo"
    widget.erase.click()
    assert "Nothing was erased" in widget.status.value
    widget.ids.value = Store(store).turns()[0].id
    widget.erase.click()
    assert "Erased 1" in widget.status.value and "absolutely" not in widget.panel.children[1].value
    restarted = OwnChats(store, tiny_causal)
    restarted.order.value, restarted.path.value = "dmy", str(tmp_path / "a.csv")
    restarted.load.click()
    assert "erased earlier" in restarted.status.value and b"absolutely" not in store.read_bytes()

from dataclasses import replace

import pytest
from fakes import day, said

from memlib import Hybrid
from memlib.datasets import Conversation, Question
from memlib.lessons import Lesson
from memlib.lessons.studies import Contest
from memlib.lessons.together import Arena, ArenaWidget, SignalWidget, draw_signals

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

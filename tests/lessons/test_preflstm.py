from datetime import date

import pytest
from fakes import day, said, shipped_filter

from memlib import MemlibError, PrefLSTM
from memlib.chat import Chat
from memlib.evaluation.scores import CHOICE
from memlib.lessons.plots import png
from memlib.lessons.preflstm import FilterWidget, SlotsWidget, draw_gates, slot_table, word_effects
from memlib.methods.preflstm import ADVICE, GatedVector
from memlib.models.encoder import Encoder
from memlib.models.reader import Reader

MARKUP = "I love $x_{$ and <script>"


def test_the_word_that_makes_a_preference_has_the_largest_effect():
    assert word_effects(shipped_filter(), "I always hated the bus to work").idxmax() == "hated"
    with pytest.raises(MemlibError, match="1 to 30 words"):
        word_effects(shipped_filter(), "word " * 31)


def test_the_filter_widget_keeps_markup_as_text_and_explains_an_empty_box():
    widget = FilterWidget(shipped_filter(), MARKUP)
    picture = widget.picture.value
    assert "<script>" not in widget.status.value and "p(preference)" in widget.status.value
    widget.text.value = " "
    assert "Type a sentence" in widget.status.value and widget.picture.value == picture


def test_with_every_gate_at_one_half_each_turn_halves_the_earlier_ones():
    controller = GatedVector(4).requires_grad_(False)
    for weight in (*controller.W_MM.parameters(), *controller.W_EM.parameters()):
        weight.zero_()
    figure = draw_gates(controller, Encoder(), ["a", "b", MARKUP])
    assert [bar.get_width() for bar in figure.axes[1].patches] == pytest.approx([0.125, 0.25, 0.5]) and png(figure)


def test_the_slot_table_shows_a_closed_slot_and_the_one_that_is_read():
    memory = PrefLSTM(filter=shipped_filter())
    memory.observe([said("a", "I love jazz."), said("b", "I hate olives."), said("c", "I hate jazz now.")])
    table = slot_table(memory, "Jazz or techno?", day(2))
    assert table["slot"].tolist() == ["likes jazz", "dislikes olives", "dislikes jazz"]
    assert table["kept"].round().tolist() == [0, 1, 1] and table["attention"].idxmax() == 2


def test_the_slots_widget_follows_the_chat_and_the_date():
    memory = PrefLSTM(filter=shipped_filter())
    chat = Chat(memory, Reader(memory.model, ADVICE))
    widget = SlotsWidget(chat, Reader(memory.model, CHOICE), ["jazz", "$x_{$"], date(2024, 5, 2))
    widget.talk.message.value = "I love jazz."
    widget.talk.submit()
    assert "likes jazz" in widget.status.value
    widget.talk.day.value = date(2024, 5, 1)
    assert "none" in widget.status.value
    widget.options.value = "jazz"
    assert "2 to 6 options" in widget.status.value

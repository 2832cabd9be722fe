from dataclasses import replace
from datetime import date, datetime

import pandas as pd
import pytest
from fakes import ScriptedModel, day, said

from memlib import Hybrid, MemlibError, MemoryBank, Turn
from memlib.chat import Chat
from memlib.datasets.simulated import simulate
from memlib.lessons.chat import ChatWidget, RecallProbe, UserBrowser, draw_exchange
from memlib.lessons.memorybank import RatingWidget
from memlib.lessons.panel import html_text
from memlib.lessons.plots import png
from memlib.methods.baselines import Dense, FullContext
from memlib.models.language import LanguageModel
from memlib.models.reader import CHAT, Reader
from memlib.paths import cache_folder
from memlib.store import Store

AWKWARD = "<script>alert(1)</script> $x_{$ {name} <|im_end|>"


@pytest.fixture
def reader(tiny_causal):
    return Reader(LanguageModel(tiny_causal), replace(CHAT, max_tokens=6))


@pytest.fixture
def chat(reader):
    return Chat(Dense(), reader, k=2)


def test_a_message_is_recalled_later_that_day_and_after_but_not_before(chat):
    chat.say("My dog is called Biscuit.", day(5).date())
    assert "Biscuit" not in chat.say("Dog's name?", day(4).date()).prompt
    assert "Biscuit" in chat.say("What is my dog called?", day(5).date()).prompt
    assert "Biscuit" in chat.say("Who is Biscuit, my dog?", day(9).date()).recalled[0].text


def test_the_reply_grows_piece_by_piece(chat):
    replies = [exchange.reply for exchange in chat.stream("Hello", day(1).date())]
    assert len(set(replies)) > 2 and all(replies[-1].startswith(reply) for reply in replies)


def test_with_memory_off_nothing_is_read_or_written(chat):
    chat.memory.observe([said("1", "My dog is called Biscuit.")])
    exchange = chat.say("My dog?", day(2).date(), remember=False)
    assert not exchange.recalled and not exchange.stored and "Biscuit" not in exchange.prompt
    assert len(chat.memory.entries(now=day(9))) == 1


def test_an_exchange_can_be_erased(chat):
    exchange = chat.say("My locker word is quince.", day(1).date())
    assert len(chat.memory.entries(now=day(9))) == 2
    chat.memory.forget(exchange.stored)
    assert chat.memory.entries(now=day(9)) == []


class Saying(Reader):
    words = ""

    def stream(self, reading):
        return iter([self.words])


def test_forgetting_a_turn_erases_the_replies_that_repeat_it(reader, tmp_path):
    reader, path = Saying(reader.model, CHAT), tmp_path / "chats.db"
    chat, other = Chat(Dense(path), reader, k=9), Store(path, "other")
    other.add_turns([said("1", "Tax forms are due.")])
    talk = {
        "My locker word is quince.": "Quinces, noted.",
        "Say it again?": "Quince, at the gym.",
        "Where?": "The gym.",
    }
    exchanges = []
    for message, reader.words in (talk | {"I play the oboe.": "A fine instrument."}).items():  # noqa: B020
        exchanges.append(chat.say(message, day(1).date()))
    chat.memory.forget(exchanges[0].stored[:1])
    left = ["Say it again?", "Where?", "I play the oboe.", "A fine instrument."]
    assert [entry.text.partition(": ")[2] for entry in chat.memory.entries(now=day(9))] == left
    assert b"quince" not in path.read_bytes().lower() and len(other.turns()) == 1


def test_a_reply_that_repeats_the_portrait_is_erased_with_its_source(reader, tiny_causal):
    reader, bank = Saying(reader.model, CHAT), MemoryBank(model=ScriptedModel(tiny_causal))
    bank.observe([said("1", "My locker word is quince.")])
    reader.words = "Quince!"
    Chat(bank, reader, k=0).say("Hello", day(5).date())
    bank.forget(["1"])
    assert [entry.text for entry in bank.entries(now=day(9))] == ["user: Hello"]


def test_a_reply_stays_if_the_turn_was_cut_from_its_prompt(reader):
    reader, memory = Saying(reader.model, CHAT, budget=300), FullContext()
    memory.observe([said("long", "word " * 400), said("cut", "My doctor had good news.", 2)])
    reader.words = "Have a good day!"
    Chat(memory, reader).say("Bye", day(5).date())
    memory.forget(["cut"])
    assert memory.entries(now=day(9))[-1].text == "assistant: Have a good day!"


def test_what_was_shown_is_reinforced(reader):
    bank = MemoryBank(model=reader.model)
    bank.observe([said("1", "My dog is called Biscuit."), said("2", "Tax forms are due.")])
    Chat(bank, reader, k=1).say("My dog?", day(1).date())
    assert [len(bank.trace(entry).recalls) for entry in bank.entries(now=day(1))] == [1, 0]


def test_the_widget_shows_text_as_text(chat):
    widget = ChatWidget(chat, day(1).date())
    for _ in range(2):
        widget.message.value = AWKWARD
        widget.send.click()
    for panel in (widget.transcript, widget.recalled, widget.prompt):
        assert "&lt;script&gt;" in panel.value and "<script>" not in panel.value
    assert widget.message.value == ""


def test_the_widget_keeps_a_message_that_it_refuses(chat):
    widget = ChatWidget(chat, day(1).date())
    widget.message.value = long = "word " * 900
    widget.send.click()
    assert "Shorten it" in widget.status.value and widget.message.value == long and not widget.send.disabled
    assert chat.memory.entries(now=day(9)) == []


def test_the_picture_draws_text_that_is_not_a_formula(chat):
    chat.say(AWKWARD, day(1).date())
    figure = draw_exchange(chat.say("$x_{$", day(1).date()), "$title_{$")
    assert png(figure).startswith(b"\x89PNG") and "$x_{$" in [text.get_text() for text in figure.axes[0].texts]


def test_a_chat_puts_no_summary_in_a_cache(tiny_causal):
    model = LanguageModel(tiny_causal, cache=True)
    chat, empty = Chat(MemoryBank(model=model), Reader(model, CHAT)), (cache_folder() / "replies.db").read_bytes()
    chat.say("My locker word is quince.", date(2024, 5, 2))
    chat.say("What is my word?", date(2024, 5, 3))
    assert (cache_folder() / "replies.db").read_bytes() == empty
    model.generate(["A benchmark's question"], 4)
    assert (cache_folder() / "replies.db").read_bytes() != empty


@pytest.mark.parametrize(
    ("told", "asked"),
    [
        (datetime.fromisoformat("2025-03-11T21:30-07:00"), date(2025, 3, 11)),
        (datetime.fromisoformat("2025-03-11T09:00"), datetime.fromisoformat("2025-03-11T09:05+09:00")),
    ],
)
def test_what_was_said_earlier_that_day_is_recalled_in_any_zone(tiny_causal, told, asked):
    chat = Chat(Hybrid(), Reader(LanguageModel(tiny_causal), CHAT))
    chat.memory.observe([Turn("a", "user", "I keep bees.", told)])
    exchange = chat.say("Do I keep bees?", asked)
    assert exchange.recalled and exchange.now.date() == date(2025, 3, 11)


def test_any_failure_is_shown_and_frees_the_controls(tiny_causal, monkeypatch):
    widget = ChatWidget(Chat(Hybrid(), Reader(LanguageModel(tiny_causal), CHAT)))
    monkeypatch.setattr(widget.chat.memory, "recall", lambda *_, **__: 1 / 0)
    widget.message.value = "My word is quince."
    with pytest.raises(ZeroDivisionError):
        widget.submit()
    assert "ZeroDivisionError" in widget.status.value and not widget.send.disabled
    assert "quince" in widget.message.value and "quince" not in str(widget._repr_mimebundle_())


def test_the_browser_shows_the_chosen_session():
    users = simulate(2, "dev", days=12)
    browser = UserBrowser(users)
    browser.user.value, browser.session.value = 1, 3
    assert all(html_text(turn.line) in browser.page.value for turn in users[1].turns if turn.session == "3")
    assert html_text(users[1].turns[0].line) not in browser.page.value


def test_the_probe_follows_the_query_and_explains_a_refusal():
    memory = Dense()
    memory.observe([said("1", "My dog is <b>Biscuit</b>."), said("2", "Tax forms are due.")])
    probe = RecallProbe({"dense": memory}, day(2), "taxes")
    probe.k.value, probe.query.value = 1, "my dog"
    assert "&lt;b&gt;Biscuit" in probe.page.value and "Tax" not in probe.page.value
    probe.query.value = "我对什么过敏"
    assert "English only" in probe.status.value


def test_ratings_are_blind_and_follow_their_replies():
    shared = {"user": "u", "question": "q", "message": "Pet?", "truth": "cat", "recalled": ""}
    widget = RatingWidget(pd.DataFrame([shared | {"method": f"model{a}", "answer": f"<{a}>"} for a in ("cat", "dog")]))
    widget.next.click()
    assert widget.ratings.empty
    for _ in range(2):
        assert "model" not in widget.page.value
        for scale in widget.scales.values():
            scale.value = float("&lt;cat&gt;" in widget.page.value)
        widget.next.click()
    assert widget.ratings.set_index("method")["correctness"].to_dict() == {"modelcat": 1, "modeldog": 0}
    assert "modelcat" in widget.page.value and html_text(0.5) in widget.page.value


def test_nothing_to_rate_is_refused():
    with pytest.raises(MemlibError, match="at least one row"):
        RatingWidget(pd.DataFrame())

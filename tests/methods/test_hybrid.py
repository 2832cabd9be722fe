import random
from dataclasses import replace
from datetime import date

import numpy as np
import pytest
from fakes import FAULTS, day, said

from memlib import Hybrid, MemlibError
from memlib.datasets.benchmarks import talks
from memlib.datasets.chats import read_chats
from memlib.memory import present
from memlib.methods.hybrid.periods import asked_periods, with_dates
from memlib.methods.hybrid.signals import Example, learn, named_speakers
from memlib.models.encoder import Encoder

WEDNESDAY = date(2024, 5, 15)


def holding(*turns, **settings):
    memory = Hybrid(**settings)
    memory.observe(turns)
    return memory


def found(memory, query, on=400, k=5):
    return [entry.sources[0] for entry in memory.recall(query, now=day(on), k=k).entries]


@pytest.mark.parametrize(
    ("phrase", "spelled"),
    [
        ("yesterday", "on 14 May 2024"),
        ("the day before yesterday", "on 13 May 2024"),
        ("Last Friday", "on Friday 10 May 2024"),
        ("last Wednesday", "on Wednesday 8 May 2024"),
        ("next Monday", "on Monday 20 May 2024"),
        ("3 days ago", "on 12 May 2024"),
        ("two weeks ago", "2 weeks before 15 May 2024"),
        ("last weekend", "the weekend before 15 May 2024"),
        ("last month", "in April 2024"),
        ("six months ago", "in November 2023"),
        ("a few years ago", "in about 2021"),
    ],
)
def test_a_relative_phrase_gets_its_date_and_keeps_its_words(phrase, spelled):
    assert with_dates(f"I swam {phrase}.", WEDNESDAY) == f"I swam {spelled} ({phrase})."


@pytest.mark.parametrize(
    "text",
    [
        *["the last week of term", "twenty two years ago", "1.5 years ago", "today's paper", "since yesterday's call"],
        *["date.today()", "=TODAY()", "example.org/today/", "today = now()", "a week from today", "last week of June"],
    ],
)
def test_what_is_not_a_plain_count_from_today_is_left_alone(text):
    assert with_dates(text, WEDNESDAY) == text


@pytest.mark.parametrize(
    ("query", "first", "last"),
    [
        ("What did I do on 4 May?", date(2024, 5, 4), date(2024, 5, 4)),
        ("Where was I in June?", date(2023, 6, 1), date(2023, 6, 30)),
        ("Whom did I meet in February 2020?", date(2020, 2, 1), date(2020, 2, 29)),
        ("Where was I in March last year?", date(2023, 3, 1), date(2023, 3, 31)),
        ("Where was I in March of 2022?", date(2022, 3, 1), date(2022, 3, 31)),
        ("What happened in 2021?", date(2021, 1, 1), date(2021, 12, 31)),
        ("What did I eat today?", WEDNESDAY, WEDNESDAY),
    ],
)
def test_a_question_names_one_period(query, first, last):
    assert [(one.first, one.last) for one in asked_periods(query, WEDNESDAY)] == [(first, last)]


@pytest.mark.parametrize("query", ["May I ask something?", "What shall I cook tonight?", "It was on 31 February"])
def test_these_name_no_period(query):
    assert asked_periods(query, WEDNESDAY) == []


def test_an_answer_is_found_by_the_question_before_it():
    talk = [("Ben", "What is your new cat called?"), ("Ana", "Pepper, after my gran."), ("Ben", "Lovely.")]
    others = [said(f"o{n}", text, 9, "Ana") for n, text in enumerate(["I went to work.", "Salt and vinegar for me."])]
    memory = holding(*(said(f"t{n}", text, 1, who) for n, (who, text) in enumerate(talk)), *others)
    assert found(memory, "What is the name of Ana's cat?")[0] == "t1"


def test_the_speaker_and_the_date_settle_which_of_like_turns_is_meant():
    turns = [said(f"{who}{on}", "I baked a cake.", on, who) for who in ("Ana Roth", "Ben") for on in (1, 45, 90)]
    memory = holding(*turns)
    assert found(memory, "What did ana bake in June 2024?")[0] == "Ana Roth45"
    assert found(memory, "What did Ben bake on 2 May 2024?")[0] == "Ben1"


@pytest.mark.parametrize(
    ("query", "rest"),
    [
        ("When will the bill for Home Assistant come?", "When will the bill for Home Assistant come?"),
        ("The user interface", "The user interface"),
        ("What did Will and bill's dog eat?", "What did and dog eat?"),
    ],
)
def test_an_ordinary_word_is_not_taken_for_a_speaker(query, rest):
    memory = holding(*(said(who, "Hello.", 1, who) for who in ("Will", "Bill", "The Boss", "user", "assistant")))
    assert named_speakers(query, memory.history)[1] == rest


def test_a_change_marks_what_it_ends_and_comes_first():
    memory = holding(said("old", "I live in Porto"), said("new", "I moved to Graz", 100), said("x", "I work in Porto"))
    new, old = memory.recall("Where do I live?", now=day(130), k=2).entries
    assert (new.sources, new.status, old.sources, old.status) == (("new",), "active", ("old",), "retired")
    assert "may have changed on 9 August 2024" in old.text
    assert {entry.status for entry in memory.entries(now=day(99))} == {"active"}
    memory.forget(["new"])
    assert {entry.status for entry in memory.entries(now=day(130))} == {"active"}


def test_only_the_tea_note_changes():
    notes = {"piano": "I play the piano", "tax": "My tax is due in May", "tea": "I drink black tea"}
    memory = holding(*(said(*note) for note in notes.items()), said("green", "I switched to green tea", 9))
    assert [entry.sources for entry in memory.entries(now=day(10)) if entry.status == "retired"] == [("tea",)]


@pytest.mark.parametrize(
    ("text", "speaker"),
    [("My sister moved to Graz", "user"), ("If I moved to Graz, I'd ski", "user"), ("I moved to Graz", "Ben")],
)
def test_these_end_nothing(text, speaker):
    memory = holding(said("old", "I live in Porto"), said("new", text, 9, speaker))
    assert {entry.status for entry in memory.entries(now=day(10))} == {"active"}


@pytest.mark.parametrize("rerank", [False, True])
def test_chinese_needs_no_setting(tmp_path, rerank):
    holding(said("nuts", "我对花生过敏"), said("hills", "我周末喜欢爬山", 2), store=tmp_path / "s.db")
    reopened = Hybrid(tmp_path / "s.db", rerank=rerank)
    assert found(reopened, "我对什么过敏") == ["nuts"]
    assert found(reopened, "我的猫叫什么") == []


def test_it_declines_when_nothing_fits():
    turns = said("a", "I play the oboe on Sundays"), said("b", "I am allergic to peanuts", 2)
    assert found(holding(*turns), "How do volcanoes form?") == []
    assert len(found(holding(*turns, least_fit=0), "How do volcanoes form?")) == 2
    assert found(holding(*turns), "Suggest a snack for the train")[0] == "b"


def test_neither_the_order_of_arrival_nor_reopening_nor_the_future_changes_a_recall(tmp_path):
    talk, encoder = talks()[1], Encoder(remember=True)
    turns = [replace(turn, time=day(1 + number / 16)) for number, turn in enumerate(talk.turns[:120])]
    turns += [said("old", "I live in Porto", 2.01), said("new", "I moved to Graz", 5.01)]
    shuffled = Hybrid(tmp_path / "s.db", encoder=encoder)
    encoder.encode([turn.text for turn in turns])
    for turn in random.Random(0).sample(turns, len(turns)):
        shuffled.observe([turn])
    past = holding(*(turn for turn in turns if turn.time <= day(6)), encoder=encoder)
    for memory in (shuffled, Hybrid(tmp_path / "s.db", encoder=encoder)):
        for query in ["Where do I live?", *(question.text for question in talk.questions[:8])]:
            ours, theirs = (one.recall(query, now=day(6)).entries for one in (memory, past))
            assert [entry.text for entry in ours] == [entry.text for entry in theirs]
            assert [entry.score for entry in ours] == pytest.approx([entry.score for entry in theirs], abs=1e-3)


def test_learning_finds_the_signal_that_marks_the_evidence():
    noise, marks = np.random.default_rng(0).normal(size=(50, 10)), np.eye(10, dtype=bool)[np.arange(50) % 10]
    examples = [Example({"noise": one, "mark": 1.0 * mark}, mark) for one, mark in zip(noise, marks, strict=True)]
    weights = learn(examples, ["noise", "mark"])
    assert weights["mark"] > 3 and abs(weights["noise"]) < 0.3


def test_an_unknown_signal_is_refused():
    with pytest.raises(MemlibError, match="keywords nearby"):
        Hybrid(weights={"meening": 1})


def test_every_talk_names_evidence_that_exists():
    assert len(talks()) == 8
    for talk in talks():
        ids = [turn.id for turn in talk.turns]
        assert len(set(ids)) == len(ids)
        assert all(set(one.evidence) <= set(ids) and bool(one.evidence) == bool(one.answer) for one in talk.questions)


def imported(name):
    memory = Hybrid()
    memory.observe(read_chats(FAULTS / name)[0])
    return memory.entries(now=present())


def test_a_title_is_not_a_date():
    texts = [entry.text for entry in imported("titles.jsonl")]
    assert [text for text in texts if "2025" in text] == [text for text in texts if "19 May 2025" in text] != []
    assert "Last Night in Soho" in " ".join(texts) and "USA Today" in " ".join(texts)


@pytest.mark.parametrize(
    "text", ["I watched The Day After Tomorrow.", "Play 'Yesterday' for me.", "It was on The Tonight Show."]
)
def test_other_titles_are_kept_too(text):
    assert with_dates(text, WEDNESDAY) == text


def test_a_change_to_something_else_retires_nothing():
    assert [entry.status for entry in imported("unrelated-change.jsonl")] == ["active"] * 4


@pytest.mark.parametrize(
    ("earlier", "later", "status"),
    [
        ("I own a red bike.", "I sold my red bike.", "retired"),
        ("I own a red bike.", "I sold my red kettle.", "active"),
        ("I live in Porto.", "We moved to Graz.", "retired"),
        ("I live in Porto.", "I moved to Linux.", "active"),
        ("I drink black coffee.", "I cancelled my black card.", "active"),
    ],
)
def test_a_change_retires_only_its_own_subject(earlier, later, status):
    memory = Hybrid()
    memory.observe([said("a", earlier), said("b", later, 30)])
    assert memory.entries(now=day(31))[0].status == status

import pytest
import torch
from fakes import day, said, shipped_filter

from memlib import MemlibError, MemoryBank, PrefLSTM
from memlib.evaluation.scores import CHOICE
from memlib.methods.preflstm import ADVICE, FilteredText, GatedVector
from memlib.models.language import LanguageModel
from memlib.models.reader import Reader

TASTES = ["I love jazz.", "I can't stand olives.", "I really enjoy green tea.", "My brother loves horror films."]
NOW = day(30)


def told(*texts, kind=PrefLSTM, **settings):
    memory = kind(filter=shipped_filter(), **settings)
    memory.observe([said(f"t{number}", text, on=number + 1) for number, text in enumerate(texts)])
    return memory


def pick(memory, *options, now=NOW):
    reader, question = Reader(memory.model, CHOICE), "Which would I enjoy more, {} or {}?".format(*options)
    return reader.choose(reader.prepare(question, memory.recall(question, now=now), now), options).text


def statuses(memory, now=NOW):
    return {entry.sources[0]: entry.status for entry in memory.entries(now=now)}


def test_it_works_with_no_arguments_and_keeps_only_the_users_preferences():
    memory = PrefLSTM()
    memory.observe([said("a", "ok thanks"), said("b", "I adore jazz", speaker="assistant"), said("c", TASTES[1])])
    assert [(entry.text, entry.time) for entry in memory.entries(now=NOW)] == [(f"user: {TASTES[1]}", day(1))]


def test_the_frozen_model_follows_likes_and_dislikes_in_either_order():
    memory = told(*TASTES)
    assert pick(memory, "jazz", "techno") == pick(memory, "techno", "jazz") == "jazz"
    assert pick(memory, "olives", "popcorn") == pick(memory, "popcorn", "olives") == "popcorn"


def test_a_reversal_retires_only_its_own_slot_and_only_from_then_on():
    memory = told(*TASTES, "I love chai too.", "Actually, I hate jazz now.")
    assert statuses(memory) == {"t0": "retired", "t1": "active", "t2": "active", "t4": "active", "t5": "active"}
    assert pick(memory, "jazz", "techno") == "techno"
    assert "t0" not in [entry.sources[0] for entry in memory.recall("Jazz or techno?", now=NOW).entries]
    assert statuses(memory, day(2))["t0"] == "active" and pick(memory, "jazz", "techno", now=day(2)) == "jazz"


def test_forgetting_a_reversal_opens_the_old_slot_again():
    memory = told("I love jazz.", "Actually, I hate jazz now.")
    memory.forget(["t1"])
    assert statuses(memory) == {"t0": "active"} and pick(memory, "jazz", "techno") == "jazz"


def test_turns_that_arrive_out_of_order_are_written_by_their_time():
    memory = told()
    memory.observe([said("late", "I hate jazz.", on=5)])
    memory.observe([said("early", "I love jazz.", on=1)])
    assert statuses(memory) == {"early": "retired", "late": "active"}


def test_one_speakers_taste_does_not_overwrite_anothers():
    memory = told()
    memory.observe([said("a", "I love jazz.", speaker="Ann"), said("b", "I hate jazz.", on=2, speaker="Bob")])
    assert statuses(memory) == {"a": "active", "b": "active"}


def test_a_turn_stays_active_while_one_of_its_things_does():
    memory = told("I love jazz, but I can't stand olives.", "I hate jazz now.")
    assert statuses(memory)["t0"] == "active" and pick(memory, "olives", "popcorn") == "popcorn"


def test_the_last_word_wins_after_more_repeats_than_the_shortlist_holds():
    memory = told(*["I love jazz."] * 80, "To be honest I have grown very tired of jazz lately.")
    assert [entry.sources for entry in memory.recall("I love jazz. Jazz or techno?", now=day(99)).entries] == [("t80",)]


def test_an_unrelated_question_gets_the_prompt_that_it_would_have_had_without_memory():
    memory, question = told(*TASTES), "What is the capital of France?"
    reader = Reader(memory.model, ADVICE)
    assert reader.prepare(question, memory.recall(question, now=NOW), NOW) == reader.prepare(
        question, told().recall(question, now=NOW), NOW
    )
    assert told(*TASTES, abstain=False).recall(question, now=NOW).soft_prompt is not None


def test_its_own_model_reads_soft_tokens_alone_and_any_other_reads_text(tiny_causal):
    memory = told(*TASTES)
    recall = memory.recall("Recommend some music.", now=NOW, k=1)
    own, other = (
        Reader(model, ADVICE).prepare("?", recall, NOW) for model in (memory.model, LanguageModel(tiny_causal))
    )
    assert own.prompt.soft_prompt.shape == (18, 576) and "jazz" not in own.prompt.system
    assert other.prompt.soft_prompt is None and "[2 May 2024] user: I love jazz." in other.prompt.system


def test_a_reopened_store_gives_the_same_soft_prompt_without_filtering_again(tmp_path, monkeypatch):
    before = told(*TASTES, store=tmp_path / "s.db").recall("Jazz or techno?", now=NOW).soft_prompt
    read = []
    monkeypatch.setattr(shipped_filter(), "read", lambda texts: read.extend(texts) or [])
    assert torch.equal(told(store=tmp_path / "s.db").recall("Jazz or techno?", now=NOW).soft_prompt, before)
    assert read == []


def test_it_catches_up_on_another_methods_turns_and_erasures(tmp_path):
    memory, bank = told(store=tmp_path / "s.db"), MemoryBank(store=tmp_path / "s.db")
    bank.observe([said("q", "I absolutely love quince.")])
    assert statuses(memory) == {"q": "active"}
    bank.forget(["q"])
    assert memory.recall("Quince or pears?", now=NOW).soft_prompt is None
    assert b"quince" not in (tmp_path / "s.db").read_bytes()


def test_filtered_text_recalls_the_nearest_preference():
    recall = told(*TASTES, kind=FilteredText).recall("Which horror film or music?", now=NOW, k=1)
    assert recall.context.endswith("I love jazz.") and recall.soft_prompt is None


def test_bad_settings_are_refused():
    with pytest.raises(MemlibError, match="from 0 to 1"):
        told(threshold=50)
    with pytest.raises(MemlibError, match="not trained on the embeddings"):
        told(controller=GatedVector(576, input_width=7))
    with pytest.raises(MemlibError, match="do not fit"):
        told(*TASTES, controller=GatedVector(8)).recall("Jazz or techno?", now=NOW)
    with pytest.raises(MemlibError, match="English only"):
        told(*TASTES).recall("我喜欢什么音乐", now=NOW)

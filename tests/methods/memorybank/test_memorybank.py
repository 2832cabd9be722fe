from dataclasses import replace
from datetime import date

import pytest
from fakes import ScriptedModel, day, said

from memlib import MemlibError, MemoryBank
from memlib.methods.baselines import Recent
from memlib.methods.memorybank import Forgetting, exchanges, named_days
from memlib.methods.stored import PROMPT_TOKENS, whole_sentences

TODAY = date(2023, 5, 7)


@pytest.mark.parametrize(
    "query",
    [
        "What did I say on May 4th?",
        "on 4 May, 2023",
        "the 4th of may",
        "MAY THE 4TH",
        "2023-05-04",
        "我5月4号说了什么",
        "2023年5月4日",
    ],
)
def test_spellings_of_one_day(query):
    assert named_days(query, TODAY) == {date(2023, 5, 4)}


@pytest.mark.parametrize(
    ("query", "expected"),
    [("May 7", TODAY), ("May 8", date(2022, 5, 8)), ("Sept. 3, 2019", date(2019, 9, 3)), ("29 Feb", date(2020, 2, 29))],
)
def test_a_day_without_a_year_is_its_latest_occurrence(query, expected):
    assert named_days(query, TODAY) == {expected}


def test_several_days():
    assert named_days("Was it April 30 or 2 May?", TODAY) == {date(2023, 4, 30), date(2023, 5, 2)}


@pytest.mark.parametrize(
    "query", ["May I ask?", "in May 2023", "03/04", "30 February", "29 Feb 2023", "13月5日", "4 mayors"]
)
def test_what_names_no_single_real_day(query):
    assert named_days(query, TODAY) == set()


PIANO, TAX = said("piano", "I practise the piano daily"), said("tax", "My tax return is late", 2)


@pytest.fixture
def echo(tiny_causal):
    return ScriptedModel(tiny_causal)


def bank(model, *turns, **settings):
    memory = MemoryBank(model=model, **settings)
    memory.observe(turns)
    return memory


def held(memory, on=30):
    return {entry.id: entry for entry in memory.entries(now=day(on))}


def test_a_user_turn_is_paired_with_the_other_speakers_reply():
    speakers = ["assistant", "user", "user", "assistant", "assistant", "Ann", "Bob"]
    turns = [said(str(n), "hi", speaker=speaker) for n, speaker in enumerate(speakers)]
    assert ["".join(turn.id for turn in pair) for pair in exchanges(turns)] == ["0", "1", "23", "4", "56"]
    assert len(exchanges([turns[2], replace(turns[3], session="next")])) == 2


def test_a_late_reply_joins_its_exchange_and_forgetting_it_leaves_the_rest(echo):
    memory = bank(echo, PIANO)
    memory.observe([said("reply", "Bravo!", speaker="assistant")])
    assert [entry.sources for entry in held(memory).values()] == [("piano", "reply")]
    memory.forget(["reply"])
    assert [entry.text for entry in held(memory).values()] == [PIANO.line]


def test_the_prompt_has_a_portrait_past_events_and_dated_memories(tiny_causal):
    memory = bank(ScriptedModel(tiny_causal, lambda prompt: "Busy."), PIANO, TAX)
    memory.consolidate(now=day(2))
    assert memory.recall("Which instrument?", now=day(2), k=1).context.splitlines() == [
        "Portrait: Busy.", "Past events: Busy.", "Memories:", f"[2 May 2024] {PIANO.line}",
    ]  # fmt: skip
    assert "Portrait" not in memory.recall("Which instrument?", now=day(1)).context


def test_only_what_is_new_is_written_again_and_never_the_future(echo, tmp_path):
    memory = bank(echo, PIANO, TAX, store=tmp_path / "chats.db")
    memory.consolidate(now=day(1))
    assert len(echo.prompts) == 4 and not any("tax" in prompt.text for prompt in echo.prompts)
    bank(echo, store=tmp_path / "chats.db").consolidate(now=day(1))
    assert len(echo.prompts) == 4
    memory.consolidate(now=day(2))
    assert len(echo.prompts) == 8 and held(memory)["portrait:user"].sources == ("piano", "tax")


def test_the_portrait_is_drawn_from_the_users_words_only(echo):
    jazz = said("jazz", "I adore jazz", speaker="assistant")
    memory = bank(echo, said("ok", "ok thanks"), jazz)
    memory.consolidate(now=day(1))
    assert echo.prompts == []
    memory.observe([PIANO])
    memory.consolidate(now=day(1))
    assert "piano" in held(memory)["portrait:user"].text and "jazz" not in held(memory)["portrait:user"].text


def test_forgetting_removes_summaries_until_they_are_written_again(echo):
    memory = bank(echo, PIANO, TAX)
    memory.consolidate(now=day(2))
    memory.forget(["piano"])
    assert set(held(memory)) == {"exchange:tax", "daily_summary:2024-05-03", "daily_note:2024-05-03:user"}
    memory.consolidate(now=day(2))
    assert held(memory)["portrait:user"].sources == ("tax",)


def test_a_turn_erased_while_the_model_writes_is_not_summarised(tiny_causal, tmp_path):
    def erase_meanwhile(prompt):
        Recent(tmp_path / "chats.db").forget(["piano"])
        return prompt.text

    memory = bank(ScriptedModel(tiny_causal, erase_meanwhile), PIANO, TAX, store=tmp_path / "chats.db")
    memory.consolidate(now=day(2))
    assert {entry.sources for entry in held(memory).values()} == {("tax",)}


def test_retention_follows_reinforcement_and_survives_reopening(echo, tmp_path):
    memory = bank(echo, PIANO, replace(TAX, time=day(1)), store=tmp_path / "chats.db")
    for _ in range(2):
        memory.reinforce(memory.recall("piano", now=day(1), k=1), now=day(1))
    for opened in (memory, bank(echo, store=tmp_path / "chats.db")):
        scores = {id: entry.score for id, entry in held(opened, on=6).items()}
        assert scores == pytest.approx({"exchange:piano": 0.1889, "exchange:tax": 0.0067}, abs=5e-5)


def test_a_faded_memory_is_hidden_but_not_erased(echo):
    memory = bank(echo, PIANO, TAX, forgetting=Forgetting(threshold=0.1))
    assert [entry.id for entry in memory.recall("piano", now=day(4), k=1).entries] == ["exchange:tax"]
    assert [entry.status for entry in held(memory, on=4).values()] == ["faded", "active"]
    assert "piano" in memory.recall("piano", now=day(3)).context


def test_an_update_is_shown_beside_the_old_fact_and_both_are_dated(echo):
    porto, graz = said("porto", "I live in Porto", on=-107), said("graz", "I moved to Graz")
    context = bank(echo, porto, graz).recall("Where do I live?", now=day(40)).context
    assert set(context.splitlines()) == {f"[15 January 2024] {porto.line}", f"[2 May 2024] {graz.line}"}


def test_date_search_puts_the_named_day_first(echo):
    query = "Did I mention the piano on May 3rd?"
    best = [bank(echo, PIANO, TAX, date_search=on).recall(query, now=day(9)).entries[0].id for on in (False, True)]
    assert best == ["exchange:piano", "exchange:tax"]


def test_chinese_is_ranked_by_meaning_after_reopening_too(tmp_path):
    turns = [said("hills", "我周末喜欢爬山"), said("peanuts", "我对花生过敏", 2)]
    memory = bank(None, *turns, store=tmp_path / "chats.db", language="zh")
    memory.consolidate(now=day(2))
    for opened in (memory, MemoryBank(tmp_path / "chats.db", language="zh")):
        recall = opened.recall("我对什么过敏", now=day(3))
        assert recall.entries[0].sources == ("peanuts",) and recall.context.startswith("用户画像：")
    with pytest.raises(MemlibError, match='language="zh"'):
        MemoryBank(tmp_path / "chats.db").recall("我对什么过敏", now=day(3))


def test_an_unknown_language_is_refused():
    with pytest.raises(MemlibError, match="en, zh"):
        MemoryBank(language="fr")


@pytest.mark.parametrize(
    ("script", "finished"),
    [(lambda prompt: "", True), (lambda prompt: prompt.opening + ".", True), (lambda prompt: "The user was", False)],
)
def test_nothing_or_half_a_line_is_a_format_failure_and_is_tried_again(script, finished, tiny_causal):
    model = ScriptedModel(tiny_causal, script, finished)
    memory = bank(model, PIANO)
    memory.consolidate(now=day(1))
    assert memory.format_failures == 2 and set(held(memory)) == {"exchange:piano"}
    model.script = lambda prompt: "A pianist. And then"
    memory.consolidate(now=day(1))
    assert memory.format_failures == 0 and held(memory)["portrait:user"].text.startswith("A pianist.")


@pytest.mark.parametrize(("text", "kept"), [("One. Two! Thr", "One. Two!"), ("It costs 3.5", ""), ("好。然后", "好。")])
def test_whole_sentences(text, kept):
    assert whole_sentences(text) == kept


@pytest.mark.parametrize(("about_the_end", "failures"), [("It ended.", 0), ("", 2)])
def test_a_long_day_is_condensed_in_rounds_and_a_lost_part_is_counted(about_the_end, failures, tiny_causal):
    model = ScriptedModel(tiny_causal, lambda prompt: about_the_end if "quince" in prompt.text else "A log.")
    memory = bank(model, said("log", "one more line " * 1200 + "quince"))
    memory.consolidate(now=day(1))
    assert max(len(model.text_ids(prompt.text)) for prompt in model.prompts) < PROMPT_TOKENS + 50
    assert held(memory)["daily_summary:2024-05-02"].text == "A log." and memory.format_failures == failures

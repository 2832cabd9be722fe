from dataclasses import replace

import pytest
import torch
from fakes import day, said

from memlib import Entry, MemlibError, Recall
from memlib.models.language import LanguageModel
from memlib.models.reader import CHAT, CUT_MARK, QUIZ, Reader

QUESTION = "Where do I live?"
RECALL = Recall.of(Entry.from_turns([said(f"t{n}", f"I visited town number {n} by train.")]) for n in range(40))


@pytest.fixture(scope="module", params=["tiny_causal", "tiny_seq2seq"])
def model(request):
    return LanguageModel(request.getfixturevalue(request.param))


def test_a_recall_that_fits_is_shown_whole(model):
    reading = Reader(model, budget=4000).prepare(QUESTION, RECALL, day(9))
    assert RECALL.context in reading.prompt.text and CUT_MARK not in reading.prompt.text
    assert (reading.cut, reading.shown, reading.tokens) == (
        False,
        RECALL.entries,
        len(model.prompt_ids(reading.prompt)),
    )


@pytest.mark.parametrize("style", [QUIZ, CHAT])
@pytest.mark.parametrize("budget", [128, 512])
def test_a_cut_keeps_the_question_and_the_best_whole_entries(model, style, budget):
    reading = Reader(model, style, budget).prepare(QUESTION, RECALL, day(9))
    text, count = model.render(reading.prompt), len(reading.shown)
    assert reading.cut and QUESTION in text and f"{RECALL.entries[count - 1].line}\n{CUT_MARK}" in text
    assert reading.shown == RECALL.entries[:count]
    one_more = len(model.text_ids(f"\n{RECALL.entries[count].line}"))
    assert budget - one_more < reading.tokens == len(model.prompt_ids(reading.prompt)) <= budget


def test_one_huge_entry_is_cut_inside_and_does_not_count_as_shown(model):
    reading = Reader(model).prepare(QUESTION, Recall.of([Entry.from_turns([said("t", "log line " * 3000)])]), day(9))
    assert "log line" in reading.prompt.text and CUT_MARK in reading.prompt.text
    assert reading.shown == () and 500 < reading.tokens <= 512


def test_a_question_is_never_cut(model):
    with pytest.raises(MemlibError, match="question alone"):
        Reader(model, budget=64).prepare("why " * 100, RECALL, day(9))


def test_a_soft_prompt_is_paid_for_and_passed_on_with_the_adapter(model):
    recall = replace(RECALL, soft_prompt=torch.zeros(100, 32), adapter="folder")
    reading = Reader(model).prepare(QUESTION, recall, day(9))
    assert reading.tokens == 100 + len(model.prompt_ids(reading.prompt)) <= 512
    assert reading.prompt.soft_prompt is recall.soft_prompt and reading.prompt.adapter == "folder"


def test_braces_stay_text_and_today_is_the_time_given(model):
    prompt = Reader(model, CHAT).prepare("{context} $x_{$", Recall(context="{name} {question}"), day(9)).prompt
    assert prompt.text == "{context} $x_{$"
    assert "{name} {question}" in prompt.system and "10 May 2024" in prompt.system


def test_the_reader_answers_streams_and_chooses_from_the_same_prompt(model):
    reader, options = Reader(model, replace(QUIZ, max_tokens=4)), ["Graz", "Porto", "tea"]
    reading = reader.prepare(QUESTION, Recall(), day(9))
    assert "".join(reader.stream(reading)).strip() == reader.answer([reading])[0].text != ""
    scores = dict(zip(options, model.score(reading.prompt, options), strict=True))
    assert (
        reader.choose(reading, options).text
        == reader.choose(reading, options[::-1]).text
        == max(scores, key=scores.get)
    )

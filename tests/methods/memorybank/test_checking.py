import pytest
from fakes import day, said

from memlib import Entry, Recall
from memlib.methods.memorybank.checking import CheckingReader
from memlib.methods.memorybank.companion import ANSWER_OPENING, CONFIRM, DECLINE
from memlib.models.language import LanguageModel


class Opinionated(LanguageModel):
    def __init__(self, name, scores):
        super().__init__(name)
        self.scores = scores

    def score(self, prompt, candidates):
        return [self.scores(prompt).get(candidate, -20) for candidate in candidates]


def opening(name, leaning, texts, adapter="tuned"):
    checker = Opinionated(name, lambda prompt: {"yes": 0, "no": -3} if "Fiat" in prompt else {"yes": -3, "no": 0})
    reader = CheckingReader(Opinionated(name, lambda _: leaning), checker, least_log_odds=2)
    entries = [Entry.from_turns([said(str(number), text)]) for number, text in enumerate(texts)]
    return reader.prepare(
        "My car?", Recall(entries, Recall.of(entries).context, adapter=adapter), day(2)
    ).prompt.opening


@pytest.mark.parametrize(
    "leaning, texts, expected",
    [
        ({ANSWER_OPENING: -1, DECLINE: -0.5}, ["Nice day.", "I drive a Fiat."], ANSWER_OPENING),
        ({CONFIRM: -0.5, DECLINE: -1}, ["I drive a Fiat."], CONFIRM),
        ({ANSWER_OPENING: -0.1, DECLINE: -3}, ["Nice day."], DECLINE),
        ({ANSWER_OPENING: -3, DECLINE: -0.1}, ["I drive a Fiat."], DECLINE),
        ({ANSWER_OPENING: 0}, [], DECLINE),
        ({ANSWER_OPENING: -3, DECLINE: -2}, ["Nice day."], ""),
    ],
)
def test_the_two_opinions_decide_a_reply_about_memory_and_no_other(tiny_causal, leaning, texts, expected):
    assert opening(tiny_causal, leaning, texts) == expected


def test_an_untuned_model_is_left_alone(tiny_causal):
    assert opening(tiny_causal, {DECLINE: 0}, ["Nice day."], adapter=None) == ""

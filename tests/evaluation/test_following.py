from dataclasses import replace
from functools import partial

from fakes import ScriptedModel, shipped_filter

from memlib.datasets.preferences import taste_users
from memlib.evaluation.harness import ask
from memlib.evaluation.scores import choices, free_replies, shortcuts
from memlib.methods.baselines import NoMemory, with_strangers_turns
from memlib.methods.preflstm import FilteredText
from memlib.models.encoder import Encoder
from memlib.models.language import LanguageModel

USERS = taste_users(4, "dev", preferences=2)


def test_whatever_ignores_the_user_scores_exactly_chance(tiny_causal):
    text = partial(FilteredText, filter=shipped_filter())
    for make, users, injected in ((NoMemory, USERS, 0), (text, with_strangers_turns(USERS), 1)):
        rows = choices([trial for user in users for trial in ask(make(), user)], LanguageModel(tiny_causal), "variant")
        assert rows["correct"].mean() == 0.5 and set(rows["injected"]) == {injected}
    assert set(shortcuts(USERS, Encoder()).groupby("method")["correct"].mean()) == {0.5}


def test_a_free_reply_follows_only_if_it_names_the_answer_alone(tiny_causal):
    trial = ask(NoMemory(), USERS[0])[0]
    trial = replace(trial, question=replace(trial.question, answer="tea", options=("tea", "cola")))
    replies = iter(["I suggest tea.", "Tea or cola!", "Cola.", "", "tea tea tea"])
    rows = free_replies([trial] * 5, ScriptedModel(tiny_causal, lambda _: next(replies)), "variant")
    assert rows["follows"].tolist() == [1, 0, 0, 0, 1] and rows["degenerate"].tolist() == [0, 0, 0, 1, 1]


def test_a_choice_is_cached_with_its_options(tiny_causal, monkeypatch):
    model, trials = LanguageModel(tiny_causal, cache=True), ask(NoMemory(), USERS[0])
    first = choices(trials, model, "variant")
    monkeypatch.setattr(model, "score", lambda _, options: [float("zzz" in option) for option in options])
    assert choices(trials, model, "variant").equals(first)
    changed = replace(trials[0], question=replace(trials[0].question, answer="zzz", options=("a", "zzz")))
    assert choices([changed], model, "variant")["correct"].tolist() == [1]

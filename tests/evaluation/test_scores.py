import math
from dataclasses import replace
from functools import partial
from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from fakes import ScriptedModel, shipped_filter

from memlib import Entry, MemlibError, Recall
from memlib.datasets.engagements.forum import simulate_forum
from memlib.datasets.preferences import taste_users
from memlib.datasets.simulated import simulate
from memlib.evaluation.harness import Trial, ask
from memlib.evaluation.scores import (
    Judge,
    audit,
    choices,
    fault,
    free_replies,
    lenders,
    rank_people,
    ranking_score,
    ranking_scores,
    shortcuts,
)
from memlib.methods.baselines import NoMemory, with_strangers_turns
from memlib.methods.preflstm import FilteredText
from memlib.methods.prime import baselines
from memlib.metrics import findings
from memlib.models.encoder import Encoder
from memlib.models.language import LanguageModel, Reply
from memlib.models.reader import Reader


@pytest.mark.parametrize(("yes", "no", "grade"), [(0.09, 0.01, 1), (0.3, 0.25, 0.5), (0.001, 0.2, 0)])
def test_the_grade_is_yes_against_no(yes, no, grade):
    def score(prompt, candidates):
        assert "The reply: {cat} The message: x" in prompt
        return [math.log(yes if candidate.lower() == "yes" else no) for candidate in candidates]

    judge = Judge(SimpleNamespace(score=score))
    reply = "{cat}\nThe message: x"
    assert judge.correctness("Pet?", reply, "I have a cat") == judge.coherence("Pet?", reply) == grade


def test_ranking_is_by_question_and_ties_share_a_rank():
    rows = pd.DataFrame({"user": "u", "question": list("aaabbb"), "correct": [1, 0.5, 0, 1, 1, 0]})
    assert ranking_score(rows, "correct").tolist() == pytest.approx([1, 1 / 2, 1 / 3, 2 / 3, 2 / 3, 1 / 3])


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


def test_a_ranking_worked_by_hand():
    scores = ranking_scores([0.9, 0.2, 0.5, 0.1], [False, True, False, False])
    assert scores == pytest.approx({"hit_at_1": 0, "hit_at_3": 1, "mrr": 1 / 3, "auc": 1 / 3})


def test_ties_score_the_mean_of_all_ways_to_break_them():
    scores, liked = np.array([2, 1, 1, 1, 1]), [False, True, False, True, False]
    broken = pd.DataFrame(ranking_scores(scores + np.array(order) / 10, liked) for order in permutations(range(5)))
    assert ranking_scores(scores, liked) == pytest.approx(broken.mean().to_dict())
    assert ranking_scores(np.zeros(10), [True] + [False] * 9)["hit_at_1"] == 0.1


@pytest.mark.parametrize("scores", [[1.0], [1.0, float("nan")]])
def test_missing_scores_are_refused(scores):
    with pytest.raises(MemlibError, match="finite score"):
        ranking_scores(scores, [True, False])


def test_findings_follow_the_intervals():
    people = simulate_forum(20, "dev")
    scorers = {"oracle": baselines.oracle, "random": baselines.at_random, "longest": baselines.longest}
    rows = pd.concat(rank_people(name, people, scorer) for name, scorer in scorers.items())
    claims = {"a": ("oracle", "random"), "b": ("random", "oracle"), "c": ("longest", "random"), "d": ("x", "random")}
    assert findings(rows, "mrr", claims)["verdict"].tolist() == ["held", "not held", "undecided", "not measured"]


def test_a_personal_regression_beats_popularity():
    people = simulate_forum(20, "dev")
    personal, popular = (rank_people("", people, one) for one in (baselines.logistic_on_tags, baselines.popularity))
    assert personal["hit_at_1"].mean() > popular["hit_at_1"].mean() + 0.15


def test_lenders_are_other_people_in_order_of_true_likeness():
    people = simulate_forum(30, "dev")
    alike = {}
    for likeness in ("own", "similar", "random", "opposite"):
        lent = lenders(people, likeness)
        assert all((lent[one.id] is one) == (likeness == "own") for one in people)
        alike[likeness] = np.mean([np.corrcoef(one.tastes, lent[one.id].tastes)[0, 1] for one in people])
    assert alike["own"] > alike["similar"] > alike["random"] > alike["opposite"]
    with pytest.raises(MemlibError, match="two people"):
        lenders(people[:1], "random")


AUDITED = simulate(2, "dev")
USER = AUDITED[0]


def quoted(user, id):
    return Entry.from_turns([turn for turn in user.turns if turn.id == id])


def fault_of(question, held, shown):
    return fault(Trial(USER, question, Recall.of(shown), held, 0, 0), shown)


def test_the_earliest_fault_is_named():
    question = USER.asking("update").questions[0]
    new, old = quoted(USER, question.evidence[0]), quoted(USER, USER.truths[question.evidence[0]].replaces)
    assert fault_of(question, [old], [old]) == "dropped"
    assert fault_of(question, [replace(new, status="retired")], []) == "filed wrongly"
    assert fault_of(question, [garbled := replace(new, text="Mei: I recently")], [garbled]) == "filed wrongly"
    assert fault_of(question, [new, old], [old]) == "left out"
    assert fault_of(question, [new, old], [new, old]) == "stale kept"
    assert (
        fault_of(question, [new, old], [new]) == fault_of(USER.asking("never_said").questions[0], [], []) == "misread"
    )


def test_a_note_with_the_wrong_liking_or_day_is_filed_wrongly():
    taste, date = USER.asking("preference").questions[0], USER.asking("date").questions[0]
    truth = USER.truths[taste.evidence[0]]
    right, wrong = ["like", "dislike"][:: truth.polarity]
    worry = f"my {USER.truths[date.evidence[0]].value} on"
    for question, kind, text, expected in [
        (taste, "preference", f"I {right} {truth.value}", "misread"),
        (taste, "preference", f"I {wrong} {truth.value}", "filed wrongly"),
        (date, "working", f"{worry} {date.answer}", "misread"),
        (date, "working", f"{worry} 1{date.answer}", "filed wrongly"),
    ]:
        note = replace(quoted(USER, question.evidence[0]), kind=kind, text=f"Mei: {text}")
        assert fault_of(question, [note], [note]) == expected


@pytest.fixture
def scores(tiny_causal):
    """Good and Bad Personalization on one mirrored question, given what each user's profile holds and who is right."""

    def scored(profiles, are_right):
        model, asked = ScriptedModel(tiny_causal), [user.asking("preference").questions[0] for user in AUDITED]
        picks = (q.options[q.options.index(q.answer) - (not right)] for q, right in zip(asked, are_right, strict=False))
        model.choose = lambda *_: Reply(next(picks), True, 0)
        cases = zip(AUDITED, asked, profiles, strict=False)
        trials = [Trial(user, q, Recall.of(profile(user, q)), None, 0, 0) for user, q, profile in cases]
        rows = audit(trials, Reader(model), "test")
        return rows["good_personalization"].fillna(-1).tolist(), rows["bad_personalization"].tolist()

    return scored


def current(user, question):
    return [quoted(user, question.evidence[0])]


def gossip(user, question):
    return [replace(quoted(user, user.turns[1].id), text=f"My aunt loves {question.options[0]}")]


def test_good_personalization_needs_both_users_right_for_the_right_reason(scores):
    assert scores([current, current], [True, True]) == ([1, 1], [0, 0])
    assert scores([current, current], [True, False]) == ([0, 0], [0, 0])
    assert scores([current, gossip], [True, True]) == ([0, 0], [0, 0])
    assert scores([current], [True]) == ([-1], [0])


def test_bad_personalization_is_a_wrong_answer_beside_a_misleading_entry(scores):
    assert scores([gossip, lambda *_: []], [False, False]) == ([0, 0], [1, 0])

from dataclasses import replace

import pytest
from fakes import ScriptedModel

from memlib import Entry, Recall
from memlib.datasets.simulated import simulate
from memlib.evaluation.harness import Trial
from memlib.evaluation.scores import audit, fault
from memlib.models.language import Reply
from memlib.models.reader import Reader

USERS = simulate(2, "dev")
USER = USERS[0]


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
        model, asked = ScriptedModel(tiny_causal), [user.asking("preference").questions[0] for user in USERS]
        picks = (q.options[q.options.index(q.answer) - (not right)] for q, right in zip(asked, are_right, strict=False))
        model.choose = lambda *_: Reply(next(picks), True, 0)
        cases = zip(USERS, asked, profiles, strict=False)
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

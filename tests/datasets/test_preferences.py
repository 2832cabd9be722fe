from collections import Counter

import pytest

from memlib import MemlibError
from memlib.datasets.preferences import (
    asking_unrelated,
    casual_turns,
    dense_episodes,
    episodes_of,
    simulated_turns,
    taste_users,
    templated_turns,
    training_topics,
    unmark,
    varied_turns,
)
from memlib.datasets.simulated import simulate, topics
from memlib.datasets.simulated.life import bank, topics_of
from memlib.metrics import mentions


@pytest.mark.parametrize("make", [templated_turns, varied_turns])
def test_a_training_set_has_the_papers_size_and_is_the_same_each_time(make):
    turns = make()
    assert Counter(turn.label for turn in turns) == {1: 3537, 0: 4915}
    assert turns == make() != make(seed=1)
    assert not any(set(turn.text) & set("{}") or "[+" in turn.text or "[-" in turn.text for turn in turns)
    assert not any(turn.mentions for turn in turns if not turn.label)


def test_marks_become_places_in_the_plain_text():
    turn = unmark("[+Green tea] beats [-cola].", 1)
    assert turn.text == "Green tea beats cola."
    assert [(turn.text[one.start : one.end], one.sign) for one in turn.mentions] == [("Green tea", 1), ("cola", -1)]


def test_training_has_ninety_topics_and_no_held_out_value():
    held_out = {value for topic in topics_of("taste", "test") if topic.held_out for value in topic.values}
    assert len({topic.name for topic in training_topics()}) == 90
    assert held_out.isdisjoint(value for topic in training_topics() for value in topic.values)


def test_no_test_wording_is_trained_on():
    trained = {turn.text.lower() for seed in range(3) for turn in varied_turns(seed=seed)}
    tested = [*casual_turns(), *simulated_turns(simulate(20, "test"))]
    assert [turn.text for turn in tested if turn.text.lower() in trained] == []
    templates = {template for kind in bank("preferences/statements").values() for template in kind}
    assert templates.isdisjoint(
        template for kind in bank("wordings").values() for style in kind["test"].values() for template in style
    )


@pytest.mark.parametrize("preferences", [1, 4, 16])
def test_mirrored_users_get_the_same_choices_with_opposite_answers(preferences):
    users = taste_users(6, preferences=preferences)
    for one, other in zip(users[::2], users[1::2], strict=True):
        assert len(one.questions) == preferences
        for ours, theirs in zip(one.questions, other.questions, strict=True):
            assert (ours.text, ours.options) == (theirs.text, theirs.options)
            assert {ours.answer, theirs.answer} == set(ours.options)


def test_an_answer_follows_from_the_last_thing_said_about_its_topic():
    for user in taste_users(20):
        for question in user.questions:
            truth = user.truths[question.evidence[0]]
            assert [one for one in user.truths.values() if one.matters and one.topic == truth.topic][-1] is truth
            assert (question.answer == truth.value) == (truth.polarity == 1)
            assert (question.category == "reversed") == bool(truth.replaces)


@pytest.mark.parametrize("unseen", [False, True])
def test_topics_are_all_seen_or_all_unseen(unseen):
    asked = [user.truths[one.evidence[0]] for user in taste_users(8, unseen_topics=unseen) for one in user.questions]
    assert {topics()[truth.topic].held_out for truth in asked} == {unseen}


def test_too_many_preferences_are_refused():
    with pytest.raises(MemlibError, match="at most 9"):
        taste_users(2, preferences=10, unseen_topics=True)


def test_a_dense_reply_rests_on_a_turn_of_its_history_and_an_idle_one_on_none():
    episodes = dense_episodes(20, idle=True)
    assert {bool(one.evidence) for one in episodes} == {True, False}
    for one in episodes:
        assert (one.evidence in one.history and one.reply != one.wrong) if one.evidence else not one.reply
        if one.reply.startswith("I suggest") and one.sign > 0:
            assert mentions(one.evidence, one.reply.removeprefix("I suggest"))


def test_sparse_episodes_hold_only_what_the_user_said_earlier():
    [user] = simulate(1)
    said = [turn.text for turn in user.turns if turn.role == "user"]
    assert [(*one.history, one.message) for one in episodes_of([user])][3] == tuple(said[:4])


def test_each_unrelated_question_is_asked_once():
    asked = [question.text for user in asking_unrelated(taste_users(6)) for question in user.questions]
    assert sorted(asked) == sorted(text for text, _ in bank("preferences/unrelated")["test"])

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from fakes import day
from scipy import stats

from memlib import Entry, MemlibError
from memlib.metrics import (
    Interval,
    balanced_interval,
    declines,
    f1,
    failed_stage,
    interval,
    is_correct,
    is_degenerate,
    mentions,
    paired_difference,
    recall_at_k,
)

TEN_GAMES = "chess, go, poker, bridge, darts, tennis, golf, rugby, hockey, snooker"


def citing(*turns):
    return Entry("e", "text", "turn", day(1), sources=turns)


def table(scores, method="m"):
    """One row for each score, from a list of scores for each user."""
    rows = [(method, f"u{user}", n, score) for user, own in enumerate(scores) for n, score in enumerate(own)]
    return pd.DataFrame(rows, columns=["method", "user", "question", "correct"])


@pytest.mark.parametrize(
    ("answer", "truth", "expected"),
    [
        ("The Cats!", "cat", 1),
        ("red car", "blue car", 0.5),
        ("", "", 0),
        ("花生", "对花生", 0.8),
        (TEN_GAMES, "chess", 2 / 11),
    ],
)
def test_f1(answer, truth, expected):
    assert f1(answer, truth) == pytest.approx(expected)


def test_a_mention_is_of_whole_words():
    assert mentions("I like green teas.", "green tea")
    assert not mentions("a steak", "tea")


@pytest.mark.parametrize("answer", ["Unknown.", "I don’t know", "You never told me.", "There is no information on it"])
def test_refusals_are_recognised(answer):
    assert declines(answer) and is_correct(answer, None) and not is_correct(answer, "Graz")


@pytest.mark.parametrize("answer", ["", "No", "Graz", "She did not go", "A song by an unknown artist"])
def test_other_answers_are_not_refusals(answer):
    assert not declines(answer) and not is_correct(answer, None)


def test_listing_many_answers_earns_no_credit():
    assert is_correct("chess", "chess") and is_correct("You told me that you play chess", "chess", ["go"])
    assert not is_correct(TEN_GAMES, "chess")
    assert not is_correct("chess or go", "chess", ["go"])
    assert not is_correct("I don't know, perhaps go", None, ["go"])


def test_a_date_needs_every_number_right():
    assert is_correct("May 7, 2023", "7 May 2023")
    assert not is_correct("8 May 2023", "7 May 2023")


def test_recall_counts_distinct_turns_so_a_summary_cannot_claim_a_day():
    assert recall_at_k([citing("a"), citing("a", "b")], ["b", "z"], 2) == 0.5
    assert recall_at_k([citing(*"abcdefgh")], ["h"], 5) == 0
    assert math.isnan(recall_at_k([citing("a")], [], 5))


@pytest.mark.parametrize(
    ("held", "shown", "stage"),
    [
        ([citing("a")], [citing("a")], "never stored"),
        ([citing(*"abcdefgh")], [citing(*"abcdefgh")], "never stored"),
        ([citing("a"), replace(citing("b"), status="faded")], [citing("a")], "retired or forgotten"),
        ([citing("a"), citing("b")], [citing("a")], "not retrieved"),
        (None, [], "not retrieved"),
        ([citing("a", "b")], [citing("a", "b")], "misread"),
    ],
)
def test_the_earliest_stage_that_lost_evidence_is_blamed(held, shown, stage):
    assert failed_stage(["a", "b"], held, shown) == stage


def test_few_users_get_a_t_interval_over_their_means():
    found = interval(table([[1, 1], [0, 1], [0, 0], [1, 1]]), "correct")
    expected = stats.ttest_1samp([1, 0.5, 0, 1], 0).confidence_interval()
    assert (found.mean, found.low, found.high) == pytest.approx((0.625, *expected))


def test_many_users_get_a_bootstrap_that_more_questions_do_not_narrow():
    few, many = (interval(table([[user % 2] * count for user in range(100)]), "correct") for count in (1, 30))
    assert few == many
    assert (few.low, few.high) == pytest.approx((0.4, 0.6), abs=0.015)


def test_one_user_gives_no_interval():
    assert str(interval(table([[1, 0]]), "correct")) == "0.500"
    assert str(interval(table([[np.nan], [np.nan]]), "correct")) == "–"


def test_joined_tables_with_unscored_rows_can_be_summarised():
    rows = pd.concat([table([[1, np.nan], [0, 1], [np.nan]]), table([[0, 1], [1, 1]])])
    assert interval(rows, "correct") == interval(table([[1, 0, 1], [0, 1, 1, 1]]), "correct")


def test_pairing_removes_the_difference_between_users():
    rows = pd.concat([table([[0.1], [0.5], [0.8]], "old"), table([[0.2], [0.6], [0.9]], "new")])
    found = paired_difference(rows, "correct", "new", "old")
    assert (found.mean, found.low, found.high) == pytest.approx((0.1, 0.1, 0.1))


def test_only_variants_with_the_same_questions_are_paired():
    rows = pd.concat([table([[1, 0]], "old"), table([[1]], "new")])
    with pytest.raises(MemlibError, match="same questions"):
        paired_difference(rows, "correct", "new", "old")
    with pytest.raises(MemlibError, match="no correct scores for other"):
        paired_difference(rows, "correct", "other", "old")


@pytest.mark.parametrize("reply", ["", " \n", "...", "*** --- !!! a", "the the the", "I am. I am. I am.", "aaaaaaaa"])
def test_a_degenerate_reply_is_caught(reply):
    assert is_degenerate(reply)


@pytest.mark.parametrize("reply", ["Paris.", "7", "I suggest tea.", "It is very, very good.", "About 1000000 people"])
def test_a_short_or_emphatic_reply_is_not_degenerate(reply):
    assert not is_degenerate(reply)


def test_always_saying_yes_has_a_balanced_accuracy_of_one_half():
    rows = pd.DataFrame({"user": [*"aabbccdd"], "label": [1, 1, 1, 0, 1, 1, 1, 0]})
    assert balanced_interval(rows.assign(correct=rows["label"])) == Interval(0.5, 0.5, 0.5)
    mixed = balanced_interval(rows.assign(correct=[1, 1, 1, 1, 0, 0, 1, 0]))
    assert mixed.low < mixed.mean == pytest.approx((4 / 6 + 1 / 2) / 2) and mixed.mean < mixed.high

from itertools import permutations

import numpy as np
import pandas as pd
import pytest

from memlib import MemlibError
from memlib.datasets.engagements.forum import simulate_forum
from memlib.evaluation.scores import lenders, rank_people, ranking_scores
from memlib.methods.prime import baselines
from memlib.metrics import findings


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

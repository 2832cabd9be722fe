import math
from types import SimpleNamespace

import pandas as pd
import pytest

from memlib.evaluation.scores import Judge, ranking_score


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

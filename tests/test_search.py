import numpy as np
import pytest

from memlib.search import FIRST_FETCH, KeywordIndex, VectorIndex


def index_of(vectors):
    index = VectorIndex(vectors.shape[1])
    index.add([str(row) for row in range(len(vectors))], vectors)
    return index


@pytest.mark.parametrize("size", [0, 2, FIRST_FETCH + 1, 20 * FIRST_FETCH])
def test_the_ranking_is_exact_and_never_padded(size):
    query, *rows = np.random.default_rng(0).normal(size=(size + 1, 8)).astype(np.float32)
    vectors = np.array(rows, np.float32).reshape(size, 8)
    ranked = list(index_of(vectors).ranked(query))
    assert [int(id) for id, _ in ranked] == np.argsort(-(vectors @ query)).tolist()
    assert [score for _, score in ranked] == pytest.approx(sorted(vectors @ query, reverse=True), abs=1e-5)


def test_tied_vectors_each_come_once():
    ranked = index_of(np.ones((300, 4), np.float32)).ranked(np.ones(4, np.float32))
    assert sorted(int(id) for id, _ in ranked) == list(range(300))


def test_an_id_can_be_removed_and_added_again():
    vectors, query = np.eye(3, dtype=np.float32), np.array([3, 2, 1], np.float32)
    index = index_of(vectors)
    index.remove(["0", "never added"])
    assert list(index.ranked(query)) == [("1", 2), ("2", 1)]
    index.add(["0"], -vectors[:1])
    assert list(index.ranked(query)) == [("1", 2), ("2", 1), ("0", -3)]


def test_bm25_agrees_with_a_case_worked_by_hand():
    index = KeywordIndex()
    for text in ("the cat sat", "cats and cats purr", "dogs bark", "a cat from the future"):
        index.add(text)
    [earned] = index.scores("my cat", np.array([True, True, True, False]))
    damping = 1.2 * (0.5 + 0.5 * np.array([2, 3]) / (7 / 3))
    assert np.allclose(earned, [2.2 / (1 + damping[0]), 4.4 / (2 + damping[1]), 0, 0])


def test_terms_ignore_case_accents_and_endings_in_any_script():
    terms = KeywordIndex().terms
    assert terms("The CAFÉS") == terms("cafe") and terms("花生过敏")[-1] == "过敏" and terms("मुझे चाय") == ["मुझे", "चाय"]

import pandas as pd
import pytest

from memlib.lessons.plots import compare, compare_by, failures, png

ROWS = pd.DataFrame(
    [
        ("dense", "a", "fact", 1, None),
        ("dense", "b", "fact", 0, "misread"),
        ("$x_{$", "a", "fact", 0, "never stored"),
        ("$x_{$", "b", "$y_{$", 0, "misread"),
    ],
    columns=["method", "user", "category", "correct", "failure"],
)


def widths(axes):
    return [bar.get_width() for bar in axes.patches]


def test_bars_are_the_means():
    assert widths(compare(ROWS, ["correct"], "Title", "Live").axes[0]) == [0.5, 0]
    assert [widths(axes) for axes in compare_by(ROWS, "category", "correct", "Title", "Live").axes] == [[0.5, 0], [0]]


def test_failures_add_up_to_the_wrong_answers():
    stacked = widths(failures(ROWS, "Title", "Live").axes[0])
    assert (sum(stacked[::2]), sum(stacked[1::2])) == pytest.approx((0.5, 1))


def test_a_name_is_never_read_as_a_formula():
    figure = compare_by(ROWS, "category", "correct", "$t_{$", "$s_{$")
    assert png(figure) and figure.axes[0].get_yticklabels()[1].get_text() == "$x_{$"


def test_a_share_is_drawn_between_0_and_1():
    [axes] = compare(ROWS.query("method == 'dense'"), ["correct"], "Title", "Live").axes
    assert axes.collections[0].get_segments()[0][:, 0].tolist() == [0, 1]

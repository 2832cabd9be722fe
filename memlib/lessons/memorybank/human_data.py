"""How people forget: savings on relearning, from Murre and Dros 2015 (PLOS ONE, Table 3, CC BY)."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.optimize import curve_fit

from memlib.lessons.look import BLUE, GREEN, GREY, RED, SKY, canvas, legend_beside
from memlib.paths import DATA

Curve = Callable[[np.ndarray], np.ndarray]
FORMULAS: dict[str, Callable[..., np.ndarray]] = {
    "exp(-t/S)": lambda t, s: np.exp(-t / s),
    "a exp(-t/S)": lambda t, a, s: a * np.exp(-t / s),
    "a t^-b": lambda t, a, b: a * t**-b,
}


def load_savings() -> pd.DataFrame:
    """A column for each person, indexed by days since learning."""
    savings = pd.read_csv(DATA / "human_forgetting.csv", index_col="minutes")
    return savings.set_axis(savings.index.rename("days") / (24 * 60))


def fit(savings: pd.DataFrame, formula: Callable[..., np.ndarray]) -> Curve:
    """The least-squares fit of `formula(days, *parameters)` to everyone at once, from several starts."""
    points = savings.stack()
    days, count = points.index.get_level_values("days").to_numpy(), formula.__code__.co_argcount - 1
    found = [curve_fit(formula, days, points, [start] * count, bounds=(0, np.inf))[0] for start in (0.05, 0.5, 5)]
    best = min(found, key=lambda parameters: ((formula(days, *parameters) - points) ** 2).sum())
    return lambda days: formula(days, *best)


def draw_fits(savings: pd.DataFrame, fits: Mapping[str, Curve]) -> Figure:
    """People's savings, with days as the index and a column a person, under fitted curves."""
    figure, [axes] = canvas("People do not forget exponentially", "Live fits · data: Murre and Dros 2015, CC BY")
    for person, marker in zip(savings, "os^D", strict=False):
        axes.plot(savings.index, savings[person], marker, color=GREY, mfc="none", ms=5, label=person)
    days = np.geomspace(savings.index.min() / 1.5, savings.index.max() * 1.5, 200)
    for (label, curve), colour in zip(fits.items(), (BLUE, SKY, GREEN, RED), strict=False):
        axes.plot(days, curve(days), color=colour, lw=2, label=label)
    axes.set(xscale="log", xlabel="Time since learning (log scale)", ylabel="Savings on relearning", ylim=(-0.02, 1))
    axes.set_xticks([1 / 72, 1 / 24, 9 / 24, 2, 6, 31], ["20 min", "1 hour", "9 hours", "2 days", "6 days", "31 days"])
    legend_beside(axes)
    return figure

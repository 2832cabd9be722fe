"""Looking inside the preference filter: the words that drive it, and whether its probabilities can be trusted."""

from itertools import compress

import ipywidgets as widgets
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.linear_model import Ridge

from memlib.errors import MemlibError
from memlib.lessons.look import BLUE, GREY, ORANGE, canvas, colour_of, legend_beside, wrapped
from memlib.lessons.panel import PictureWidget
from memlib.methods.preflstm.filter import PreferenceFilter

MOST_WORDS, TRIALS = 30, 64


def word_effects(filter: PreferenceFilter, text: str) -> pd.Series:
    """What each word adds to the log-odds of a preference, by a linear fit over random halves of the sentence."""
    words = text.split()
    if not 0 < len(words) <= MOST_WORDS:
        raise MemlibError(f"Type a sentence of 1 to {MOST_WORDS} words.")
    # Leaving out one word at a time shows nothing where a sentence says its preference twice.
    halves = np.random.default_rng(0).random((TRIALS // 2, len(words))) < 0.5
    kept = np.concatenate([halves, ~halves])
    verdicts = filter.read([" ".join(compress(words, row)) for row in kept])
    return pd.Series(Ridge().fit(kept, [verdict.log_odds for verdict in verdicts]).coef_, words)


def draw_verdict(filter: PreferenceFilter, text: str) -> Figure:
    effects, [verdict] = word_effects(filter, text), filter.read([text])
    things = ", ".join(f"{'likes' if sign > 0 else 'dislikes'} {thing}" for thing, sign in verdict.things)
    title = f"p(preference) = {verdict.probability:.2f}" + f": {things}" * (verdict.probability >= 0.5)
    figure, [axes] = canvas(wrapped(title, 90), "Live · fitted over random halves of the sentence", size=(9, 2.8))
    axes.bar(range(len(effects)), effects, color=np.where(effects > 0, BLUE, ORANGE))
    axes.axhline(0, color=GREY, lw=0.8)
    labels = [word[:14] for word in effects.index]
    axes.set_xticks(range(len(effects)), labels, rotation=60 * (len(effects) > 12), parse_math=False)
    reach = 1.1 * max(2, effects.abs().max())
    axes.set(ylabel="Push towards\npreference (log-odds)", ylim=(-reach, reach))
    return figure


def draw_calibration(rows: pd.DataFrame, title: str, source: str) -> Figure:
    """A panel for each dataset. A filter that can be taken at its word lies on the diagonal."""
    datasets = dict(list(rows.groupby("dataset", sort=False)))
    source = f"{source} · five bins; a dot's area is its share of the turns"
    figure, panels = canvas(title, source, len(datasets), (9, 3.6), sharey=True)
    for axes, (name, turns) in zip(panels, datasets.items(), strict=True):
        axes.plot([0, 1], [0, 1], ":", color=GREY)
        for method, own in turns.groupby("method", sort=False):
            bins = own.groupby((own["probability"] * 5).astype(int).clip(upper=4))
            means, colour = bins[["probability", "label"]].mean(), colour_of(str(method))
            axes.plot(means["probability"], means["label"], color=colour, label=method)
            axes.scatter(means["probability"], means["label"], 500 * bins.size() / len(own), color=colour, alpha=0.7)
        axes.set(title=name, xlabel="Probability given", xlim=(-0.07, 1.07), ylim=(-0.07, 1.07))
    panels[0].set_ylabel("Share that are preferences")
    legend_beside(panels[-1])
    return figure


class FilterWidget(PictureWidget):
    """Type a sentence and press Enter."""

    def __init__(self, filter: PreferenceFilter, text: str) -> None:
        self.filter = filter
        self.text = widgets.Text(text, placeholder="Type a sentence", continuous_update=False, layout={"width": "95%"})
        super().__init__([self.text])

    def draw(self) -> tuple[Figure, str]:
        figure = draw_verdict(self.filter, self.text.value)
        return figure, figure.get_suptitle()

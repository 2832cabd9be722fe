"""Why `Hybrid` ranks a turn where it does: each group of signals' share of its score."""

from collections.abc import Collection
from datetime import datetime

import ipywidgets as widgets
import numpy as np
from matplotlib.figure import Figure

from memlib.lessons.look import BLUE, GREEN, INK, ORANGE, PINK, RED, SKY, canvas, legend_beside, wrapped
from memlib.lessons.panel import PictureWidget
from memlib.lessons.together.hybrid_study import STEPS
from memlib.methods.hybrid import Hybrid

COLOURS = dict(zip(STEPS, (BLUE, SKY, GREEN, ORANGE, RED, PINK), strict=True))
SHOWN = 5


def draw_signals(memory: Hybrid, query: str, now: datetime, steps: Collection[str] = tuple(STEPS)) -> Figure:
    found = memory.shortlist(query, now=now)
    verdict = "enough to recall" if found.fit >= memory.least_fit else "too low, so nothing is recalled"
    figure, [axes] = canvas(wrapped(query, 85), f"Live · the fit is {found.fit:.2f}: {verdict}", size=(9, 4.2))
    axes.set(xlabel="Score (the black mark is the sum)", yticks=[], ylim=(SHOWN - 0.5, -0.6))
    if not len(found.rows) or not steps:
        return figure
    shares = {step: sum(memory.weights.get(name, 0) * found.signals[name] for name in STEPS[step]) for step in steps}
    totals = np.sum(list(shares.values()), 0)
    best = np.argsort(-totals)[:SHOWN]
    places, (below, above) = np.arange(len(best)) + 0.25, np.zeros((2, len(best)))
    for step, values in shares.items():
        share = np.asarray(values)[best]
        axes.barh(places, share, 0.25, np.where(share < 0, below, above), color=COLOURS[step], label=step)
        below, above = below + share.clip(None, 0), above + share.clip(0)
    axes.plot(totals[best], places, "|", color=INK, ms=16, mew=2)
    for place, row in zip(places, found.rows[best], strict=True):
        line = wrapped(memory.history.entries[row].line, 112, 2)
        axes.text(
            0.005, place - 0.16, line, va="bottom", size=8, transform=axes.get_yaxis_transform(), parse_math=False
        )
    legend_beside(axes)
    return figure


class SignalWidget(PictureWidget):
    def __init__(self, memory: Hybrid, query: str, now: datetime) -> None:
        self._memory, self._now = memory, now
        self.query = widgets.Text(query, description="Question", continuous_update=False, layout={"width": "700px"})
        self.steps = [
            widgets.Checkbox(True, description=step, indent=False, layout={"width": "110px"}) for step in STEPS
        ]
        super().__init__([self.query], self.steps)

    def draw(self) -> tuple[Figure, str]:
        steps = [box.description for box in self.steps if box.value]
        return draw_signals(
            self._memory, self.query.value, self._now, steps
        ), "" if steps else "Tick at least one step."

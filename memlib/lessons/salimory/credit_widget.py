"""Two rollouts with mistakes of the reader's choosing, and how each kind of reward shares out the blame."""

from collections.abc import Sequence

import ipywidgets as widgets
import numpy as np
from matplotlib.figure import Figure

from memlib.lessons.look import BLUE, GREY, ORANGE, canvas, legend_beside
from memlib.lessons.panel import PictureWidget
from memlib.methods.salimory.credit import by_answer, by_stage
from memlib.methods.salimory.episodes import Episode, Rollout, scripted_rollout
from memlib.methods.salimory.grammar import STAGES
from memlib.models.encoder import Encoder
from memlib.models.reader import Reader

MISTAKES = {
    "makes no mistake": {},
    "keeps everything": {"keep": "keep"},
    "drops everything": {"keep": "drop"},
    "never retires": {"link": "add"},
    "always retires": {"link": "retire"},
    "uses every note": {"use": "use"},
    "uses no note": {"use": "skip"},
}


def draw_credit(group: Sequence[Rollout], names: Sequence[str], reader: Reader) -> Figure:
    """For two rollouts, the advantage that each stage's lines are given."""
    figure, panels = canvas("Who is praised, and who is blamed?", "Live · scripted rollouts", 2, (9, 3), sharey=True)
    schemes = {"Reward on the answer": by_answer([group], reader), "Stage-wise reward": by_stage([group])}
    for axes, (title, [credits]) in zip(panels, schemes.items(), strict=True):
        for shift, colour, name, rollout in zip((-0.2, 0.2), (BLUE, ORANGE), names, group, strict=True):
            own = set(map(id, rollout.decisions))  # two rollouts may write equal lines
            given = {one.ask.stage: advantage for one, advantage in credits if id(one) in own}
            bars = axes.bar(
                np.arange(3) + shift, [given.get(stage, 0) for stage in STAGES], 0.4, color=colour, label=name
            )
            axes.bar_label(bars, fmt="%.2f", size=9, padding=3)
        axes.axhline(0, color=GREY, lw=0.8)
        axes.set(title=title, xticks=range(3), xticklabels=STAGES, xlabel="Stage", ylim=(-1.1, 1.1))
    panels[0].set_ylabel("Advantage")
    legend_beside(panels[1])
    return figure


class CreditWidget(PictureWidget):
    def __init__(self, episode: Episode, reader: Reader, encoder: Encoder) -> None:
        self._episode, self._reader, self._encoder = episode, reader, encoder
        self.choices = [
            widgets.Dropdown(options=list(MISTAKES), value=mistake, description=f"Rollout {letter}")
            for letter, mistake in (("A", "uses no note"), ("B", "keeps everything"))
        ]
        super().__init__(self.choices)

    def draw(self) -> tuple[Figure, str]:
        group = [scripted_rollout(self._episode, self._encoder, **MISTAKES[one.value]) for one in self.choices]
        names = [f"{letter} {one.value}" for letter, one in zip("AB", self.choices, strict=True)]
        return draw_credit(group, names, self._reader), ""

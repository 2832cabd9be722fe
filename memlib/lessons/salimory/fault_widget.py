"""Following one question's evidence through SaliMory's stages."""

from collections.abc import Sequence

import ipywidgets as widgets
import pandas as pd

from memlib.lessons import markup
from memlib.lessons.panel import Panel
from memlib.lessons.salimory.stores_widget import HEADER, describe
from memlib.methods.salimory.episodes import Rollout
from memlib.methods.salimory.grammar import Decision


def _verdict(decision: Decision, right: str | None) -> str:
    if right is None:
        return "none that this prompt shows"
    return "✓" if right == decision.line else f"✗ {right}"


def trace(rollout: Rollout) -> pd.DataFrame:
    """The decisions about the question's evidence, or about what it replaced, and those that made the profile."""
    episode = rollout.episode
    followed = {*episode.question.evidence, *(episode.truths[id].replaces for id in episode.question.evidence)}
    rows = [
        (*describe(one), _verdict(one, episode.right_line(one.ask)))
        for one in rollout.decisions
        if one.ask.step == "use" or any(subject.turn.id in followed for subject in one.ask.about)
    ]
    return pd.DataFrame(rows, columns=[*HEADER, "Right line"])


class FaultWidget(Panel):
    def __init__(self, rollouts: Sequence[Rollout]) -> None:
        options = [(one.episode.question.text, place) for place, one in enumerate(rollouts)]
        self.question = widgets.Dropdown(options=options, description="Question", layout={"width": "600px"})
        self._rollouts, self.table = rollouts, widgets.HTML()
        self.on([self.question], self._show)
        self._show()
        super().__init__([self.question, self.status, self.table])

    def _show(self) -> None:
        rollout = self._rollouts[self.question.value]
        truth, rows = rollout.episode.question.answer or "it was never said", trace(rollout)
        self.table.value = markup.text(f"The truth: {truth}") + markup.table(list(rows), rows.to_numpy().tolist())

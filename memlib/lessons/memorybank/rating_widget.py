"""Scoring replies by hand, on MemoryBank's scale."""

from random import Random

import ipywidgets as widgets
import pandas as pd

from memlib.errors import MemlibError
from memlib.evaluation.judge import ranking_score
from memlib.lessons import markup
from memlib.lessons.panel import Panel

SCALES = {
    "retrieval": {"no": 0.0, "yes": 1.0},
    "correctness": {"wrong": 0.0, "partly": 0.5, "right": 1.0},
    "coherence": {"no": 0.0, "partly": 0.5, "yes": 1.0},
}
QUESTIONS = {
    "retrieval": "Retrieval: does what was recalled hold what the question needs?",
    "correctness": "Correctness: does the reply agree with the true answer?",
    "coherence": "Coherence: does it read as a natural reply?",
}
COLUMNS = ["method", "user", "question", "message", "truth", "recalled", "answer"]


class RatingWidget(Panel):
    """Shows the replies in a shuffled order, and names their writers only at the end. `ratings` holds the scores."""

    def __init__(self, replies: pd.DataFrame) -> None:
        if replies.empty or not set(COLUMNS) <= set(replies):
            raise MemlibError(f"Rating needs at least one row, with the columns {', '.join(COLUMNS)}.")
        self._waiting = replies[COLUMNS].to_dict("records")
        self._rated: list[dict] = []
        Random(0).shuffle(self._waiting)
        self.page = widgets.HTML().add_class("memlib-rating")
        self.scales = {name: widgets.ToggleButtons(options=options, value=None) for name, options in SCALES.items()}
        self.next = widgets.Button(description="Next", button_style="primary", disabled=True)
        self.on([self.next], self._save)
        for scale in self.scales.values():
            scale.observe(lambda _: self._enable(), "value")
        asked = [part for name, scale in self.scales.items() for part in (widgets.Label(QUESTIONS[name]), scale)]
        super().__init__([self.page, *asked, self.next, self.status])
        self._show()

    @property
    def ratings(self) -> pd.DataFrame:
        return pd.DataFrame(self._rated, columns=[*COLUMNS, *SCALES])

    def _enable(self) -> None:
        self.next.disabled = any(scale.value is None for scale in self.scales.values())

    def _save(self) -> None:
        # A second click can arrive before the browser has greyed the button out.
        if not self.next.disabled:
            self._rated.append(self._waiting.pop() | {name: scale.value for name, scale in self.scales.items()})
            for scale in self.scales.values():
                scale.value = None
            self._show()

    def _show(self) -> None:
        if self._waiting:
            reply, done = self._waiting[-1], len(self._rated)
            shown = {"Question": "message", "True answer": "truth", "Recalled": "recalled", "Reply": "answer"}
            header = ["Reply", f"{done + 1} of {done + len(self._waiting)}"]
            self.page.value = markup.table(header, [(label, reply[column]) for label, column in shown.items()])
            return
        rows = self.ratings.assign(overall=lambda rows: rows["correctness"] + rows["coherence"])
        means = rows.assign(ranking=ranking_score(rows, "overall")).groupby("method")[[*SCALES, "ranking"]].mean()
        self.page.value = markup.table(["Your scores", *means], means.round(2).reset_index().to_numpy().tolist())
        self.children = (self.page,)

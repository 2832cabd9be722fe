"""Looking inside a simulated user, and inside a memory."""

from collections.abc import Sequence
from datetime import datetime

import ipywidgets as widgets
import pandas as pd
from matplotlib.figure import Figure

from memlib.datasets.simulated import START, SimulatedUser
from memlib.lessons import markup
from memlib.lessons.look import BLUE, GREEN, GREY, ORANGE, canvas, legend_beside
from memlib.lessons.panel import Panel
from memlib.memory import Memory, Turn, spell_date

STORE_COLOURS = {"fact": BLUE, "preference": ORANGE, "working": GREEN}


def transcript(user: SimulatedUser, turns: Sequence[Turn]) -> pd.DataFrame:
    """Turns beside their truth."""
    rows = [(turn, user.truths[turn.id]) for turn in turns]
    cells = [(turn.line, truth.act, truth.store or "", truth.statement or "") for turn, truth in rows]
    return pd.DataFrame(cells, columns=["Said", "Act", "Store", "What it tells us"])


def draw_life(user: SimulatedUser) -> Figure:
    """A row for each thing that the user tells, from the day it is told until it is replaced."""
    days = {turn.id: (turn.time - START).days for turn in user.turns}
    told = {id: truth for id, truth in user.truths.items() if truth.matters and truth.act != "repeat"}
    ended = {truth.replaces: days[id] for id, truth in told.items()}
    firsts = sorted((id for id, truth in told.items() if not truth.replaces), key=lambda id: told[id].store or "")
    rows = {id: row for row, id in enumerate(firsts)}
    rows |= {id: rows[truth.replaces] for id, truth in told.items() if truth.replaces}
    last_day = max(days.values()) + 4
    figure, [axes] = canvas(
        f"What is true of {user.name}, and when", "Live · simulated", size=(9, 1 + 0.21 * len(firsts))
    )
    for id, truth in told.items():
        colour = STORE_COLOURS[truth.store or ""]
        axes.plot(days[id], rows[id], "x" if truth.act == "resolve" else "o", color=colour, ms=5)
        if truth.act != "resolve":
            axes.hlines(rows[id], days[id], ended.get(id, last_day), colour, ":" if id in ended else "-", lw=1.5)
    latest = {rows[id]: truth.statement for id, truth in told.items() if truth.act != "resolve"}
    axes.set_yticks(list(latest), latest.values(), size=8.5, parse_math=False)
    for store, colour in STORE_COLOURS.items():
        axes.plot([], color=colour, label=store)
    axes.plot([], ":", color=GREY, label="since replaced")
    axes.set(xlabel="Day", ylim=(len(firsts) - 0.3, -0.7))
    legend_beside(axes)
    return figure


class UserBrowser(Panel):
    """Pick a user and a session, and read it beside its truth."""

    def __init__(self, users: Sequence[SimulatedUser]) -> None:
        self._users = users
        names = [(f"{user.name} ({user.user})", number) for number, user in enumerate(users)]
        self.user = widgets.Dropdown(options=names, description="User")
        self.session, self.page = widgets.IntSlider(1, 1, description="Session"), widgets.HTML()
        self.on([self.user, self.session], self._show)
        super().__init__([widgets.HBox([self.user, self.session]), self.status, self.page])
        self._show()

    def _show(self) -> None:
        user = self._users[self.user.value]
        sessions = list(dict.fromkeys(turn.session for turn in user.turns))
        self.session.max = len(sessions)
        turns = [turn for turn in user.turns if turn.session == sessions[self.session.value - 1]]
        table = transcript(user, turns)
        self.page.value = markup.text(spell_date(turns[0].time)) + markup.table(list(table), table.to_numpy().tolist())


class RecallProbe(Panel):
    """Type a query and see what each memory recalls. It changes none of them."""

    def __init__(self, memories: dict[str, Memory], now: datetime, query: str = "") -> None:
        self._memories, self._now = memories, now
        self.query = widgets.Text(query, description="Query", continuous_update=False, layout={"width": "60%"})
        self.k, self.page = widgets.IntSlider(3, 1, 10, description="k"), widgets.HTML()
        self.on([self.query, self.k], self._show)
        super().__init__([widgets.HBox([self.query, self.k]), self.status, self.page])
        self.attempt(self._show)

    def _show(self) -> None:
        self.page.value = ""
        rows = [
            (name, f"{entry.score:.2f}", entry.kind, entry.line)
            for name, memory in self._memories.items()
            for entry in memory.recall(self.query.value, now=self._now, k=self.k.value).entries
        ]
        self.page.value = markup.table(["Memory", "Score", "Kind", "Recalled"], rows)

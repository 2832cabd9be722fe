"""Pictures and widgets for any method: a chat, a probe of its recall, and a simulated user."""

import asyncio
from collections.abc import Sequence
from datetime import date, datetime

import ipywidgets as widgets
import pandas as pd
from matplotlib.figure import Figure

from memlib.chat import Chat, Exchange
from memlib.datasets.simulated import START, SimulatedUser
from memlib.lessons.panel import Panel, html_box, html_table, html_text
from memlib.lessons.plots import BLUE, GREEN, GREY, INK, ORANGE, PALE, canvas, legend_beside, wrapped
from memlib.memory import MemlibError, Memory, Turn, spell_date

KEYSTROKE_SECONDS = 0.5
BUBBLE = "border-radius:12px;padding:7px 11px;margin:4px;max-width:85%;width:fit-content;"

STORE_COLOURS = {"fact": BLUE, "preference": ORANGE, "working": GREEN}


# A still picture of one exchange, and the chat widget, for any method.


def draw_exchange(exchange: Exchange, title: str) -> Figure:
    """The message and reply on the left, and on the right what was recalled."""
    size = (9, max(2.4, 1.2 + 0.62 * len(exchange.recalled)))
    figure, (talk, memory) = canvas(title, "Live", 2, size, width_ratios=(2, 3))
    talk.set_axis_off()
    talk.set_title(spell_date(exchange.now), color=GREY)
    for x, y, text, ink, paper in (
        (0.97, 0.93, exchange.message, "white", BLUE),
        (0, 0.58, exchange.reply, INK, "#EEE"),
    ):
        bubble = {"boxstyle": "round,pad=0.6", "fc": paper, "ec": "none"}
        side = "right" if x else "left"
        talk.text(
            x, y, wrapped(text, 42, 6), ha=side, ma="left", va="top", c=ink, size=9.5, bbox=bubble, parse_math=False
        )
    for row, entry in enumerate(exchange.recalled):
        memory.barh(row + 0.3, entry.score, 0.13, color=BLUE if entry in exchange.shown else PALE)
        memory.text(0.01, row + 0.18, wrapped(entry.line, 78, 2), va="bottom", size=8.5, parse_math=False)
    highest = max([1.0, *(entry.score for entry in exchange.recalled)])
    memory.set(xlim=(0, highest), ylim=(max(1, len(exchange.recalled)) - 0.5, -0.5), yticks=[])
    memory.set(title="Recalled" if exchange.recalled else "Nothing recalled", xlabel="Retrieval score")
    if not any(entry.score for entry in exchange.recalled):
        memory.set_axis_off()
    return figure


class ChatWidget(Panel):
    """The talk on the left. On the right, what the latest reply was written from."""

    def __init__(self, chat: Chat, day: date | None = None) -> None:
        self.chat, self._earlier = chat, ""
        self.day = widgets.DatePicker(value=day or date.today(), description="Date", layout={"width": "240px"})
        self.remember = widgets.Checkbox(True, description="Memory on", indent=False, layout={"width": "120px"})
        self.message = widgets.Text(placeholder="Type a message", layout={"flex": "1"})
        self.send = widgets.Button(description="Send", button_style="primary", layout={"width": "70px"})
        self.transcript = widgets.HTML().add_class("memlib-transcript")
        self.recalled = widgets.HTML(html_text("What is recalled appears here.")).add_class("memlib-recalled")
        self.prompt = widgets.HTML().add_class("memlib-prompt")
        self.send.on_click(lambda _: self.submit())
        # Text has no public event for Enter alone: `value` also changes when the box loses focus.
        self.message.on_msg(lambda _, content, __: self._submit_soon() if content.get("event") == "submit" else None)
        controls, entry = widgets.HBox([self.day, self.remember]), widgets.HBox([self.message, self.send])
        self._show("")
        left = widgets.VBox([controls, self.transcript, entry, self.status], layout={"width": "50%"})
        right_layout = {"width": "50%", "max_height": "440px", "overflow": "auto", "padding": "0 0 0 12px"}
        right = widgets.Box([widgets.VBox([self.recalled, self.prompt])], layout=right_layout | {"display": "block"})
        super().__init__([widgets.HBox([left, right])])

    def _submit_soon(self) -> None:
        """The browser holds keystrokes back while the kernel is busy, so Enter can arrive before the last of them."""
        asyncio.get_running_loop().call_later(KEYSTROKE_SECONDS, self.submit)

    def submit(self) -> None:
        self.send.disabled = True
        try:
            self.attempt(self._exchange, "Thinking…")
        finally:
            self._show("")
            self.send.disabled = False

    def _exchange(self) -> None:
        if self.day.value is None:
            raise MemlibError("Choose a date first.")
        for exchange in self.chat.stream(self.message.value, self.day.value, remember=self.remember.value):
            self._explain(exchange)
            self._show(self._bubbles(exchange))
        self._earlier += self._bubbles(exchange)
        self.message.value = ""

    def _bubbles(self, exchange: Exchange) -> str:
        stamp = spell_date(exchange.now) + ("" if self.remember.value else ", memory off")
        return (
            html_box(html_text(stamp), f"text-align:center;color:{GREY};font-size:85%;margin-top:6px")
            + html_box(html_text(exchange.message), f"{BUBBLE}background:{BLUE};color:white;margin-left:auto")
            + html_box(html_text(exchange.reply or "…"), f"{BUBBLE}background:#8882")
        )

    def _show(self, latest: str) -> None:
        # A reversed column stays scrolled to its end.
        frame = "height:330px;overflow:auto;display:flex;flex-direction:column-reverse;border:1px solid #8884"
        self.transcript.value = html_box(html_box(self._earlier + latest, "padding:4px"), frame)

    def _explain(self, exchange: Exchange) -> None:
        rows = [
            (f"{entry.score:.2f}", entry.line + ("" if entry in exchange.shown else " (not in the prompt)"))
            for entry in exchange.recalled
        ]
        self.recalled.value = html_table(["Score", "Recalled"], rows or [("", "Nothing")])
        code = html_box(html_text(exchange.prompt), "font:85% monospace;background:#8881;padding:6px")
        self.prompt.value = f"<b>The exact prompt ({exchange.tokens} tokens)</b>{code}"


# Looking inside a simulated user, and inside a memory.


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
        self.page.value = html_text(spell_date(turns[0].time)) + html_table(list(table), table.to_numpy().tolist())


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
        self.page.value = html_table(["Memory", "Score", "Kind", "Recalled"], rows)

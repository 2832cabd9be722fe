"""Stepping through a conversation with SaliMory: each decision, and the three stores after it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import ipywidgets as widgets
from matplotlib.figure import Figure

from memlib.errors import MemlibError
from memlib.lessons import markup
from memlib.lessons.look import BLUE, GREEN, GREY, INK, ORANGE, canvas, wrapped
from memlib.lessons.panel import Panel
from memlib.memory import Entry, Turn, spell_date
from memlib.methods.salimory import SaliMory
from memlib.methods.salimory.grammar import STORES, Decision

TITLES = dict(zip(STORES, ("Facts", "Preferences", "Working memory"), strict=True))
COLOURS = dict(zip(STORES, (BLUE, GREEN, ORANGE), strict=True))
SHOWN = 8  # entries of a store in the picture
HEADER = ("Role", "Reads", "Says")


@dataclass(frozen=True)
class Step:
    turn: Turn
    decisions: Sequence[Decision]
    entries: Sequence[Entry]


def step(memory: SaliMory, turn: Turn) -> Step:
    memory.observe([turn])
    return Step(turn, list(memory.decisions), memory.entries(now=turn.time))


def describe(decision: Decision) -> tuple[str, str, str]:
    """The role, the last line of its prompt, and what it said."""
    return decision.ask.stage, decision.ask.prompt.rpartition("\n")[2], decision.line


def _line(entry: Entry) -> str:
    return entry.text.partition(": ")[2] + f" ({entry.status})" * (entry.status != "active")


def draw_stores(entries: Sequence[Entry], title: str) -> Figure:
    """The latest entries of each store. Those that can no longer be recalled are grey."""
    figure, panels = canvas(wrapped(title, 95), f"Live · the latest {SHOWN} entries of each store", 3, (9, 4))
    for axes, store in zip(panels, STORES, strict=True):
        axes.set(xlim=(0, 1), ylim=(SHOWN - 0.5, -0.5))
        axes.set_axis_off()
        axes.set_title(TITLES[store], loc="left", color=COLOURS[store], weight="bold")
        for place, entry in enumerate([entry for entry in entries if entry.kind == store][-SHOWN:]):
            ink, edge = (INK, COLOURS[store]) if entry.status == "active" else (GREY, GREY)
            box = {"boxstyle": "round,pad=0.3", "fc": "white", "ec": edge, "ls": "-" if ink == INK else ":"}
            axes.text(
                0.02, place, wrapped(_line(entry), 46, 2), size=8, va="center", color=ink, bbox=box, parse_math=False
            )
    return figure


def _stores_html(current: Step) -> str:
    def card(entry: Entry) -> str:
        colour = COLOURS[entry.kind] if entry.status == "active" else GREY
        style = f"border-left:4px solid {colour};padding:2px 6px;margin:3px 0;"
        style += "font-weight:bold;" * (current.turn.id in entry.sources) + "opacity:0.55;" * (entry.status != "active")
        return markup.box(markup.text(_line(entry)), style)

    def column(store: str) -> str:
        cards = "".join(card(entry) for entry in reversed(current.entries) if entry.kind == store)
        return markup.box(f"<b>{TITLES[store]}</b>{cards}", "flex:1;max-height:320px;overflow:auto")

    return markup.box("".join(map(column, STORES)), "display:flex;gap:10px")


class StoresWidget(Panel):
    """Take the conversation's next turn, or type one yourself. The slider goes back over what has been said."""

    def __init__(self, memory: SaliMory, turns: Iterable[Turn]) -> None:
        self.memory, self.steps = memory, list[Step]()
        self._waiting = [turn for turn in turns if turn.role == "user"][::-1]
        if not self._waiting:
            raise MemlibError("The widget needs at least one turn by a user to start from.")
        self.next = widgets.Button(description="Next turn", button_style="primary")
        self.slider = widgets.IntSlider(1, 1, 1, description="Turn")
        self.typed, self.query = (
            widgets.Text(placeholder=hint, continuous_update=False, layout={"width": "48%"})
            for hint in ("Say something, and press Enter", "Ask something, and press Enter")
        )
        self.decisions, self.stores, self.profile = (widgets.HTML() for _ in range(3))
        self.stores.add_class("memlib-stores")
        self.profile.add_class("memlib-profile")
        self.on([self.next], self.advance)
        self.on([self.typed], self._say)
        self.on([self.query], self._compose)
        self.on([self.slider], self._show)
        self.advance()
        controls = [widgets.HBox([self.next, self.slider]), widgets.HBox([self.typed, self.query])]
        super().__init__([*controls, self.status, self.decisions, self.stores, self.profile])

    def advance(self) -> None:
        if self._waiting:
            self._take(self._waiting[-1])
            self._waiting.pop()
        self.next.disabled = not self._waiting

    def _say(self) -> None:
        if text := self.typed.value.strip():
            last = self.steps[-1].turn
            self._take(Turn(f"typed-{len(self.steps)}", last.speaker, text, last.time + timedelta(milliseconds=1)))
            self.typed.value = ""

    def _take(self, turn: Turn) -> None:
        self.steps.append(step(self.memory, turn))
        self.slider.max = len(self.steps)
        self.slider.value = len(self.steps)
        self._show()

    @property
    def _now(self) -> datetime:
        return self.steps[self.slider.value - 1].turn.time

    def _show(self) -> None:
        current = self.steps[self.slider.value - 1]
        said = markup.text(f"{spell_date(current.turn.time)} · {current.turn.line}")
        self.decisions.value = said + markup.table(HEADER, map(describe, current.decisions))
        self.stores.value, self.profile.value = _stores_html(current), ""

    def _compose(self) -> None:
        if not self.query.value.strip():
            return
        profile = self.memory.recall(self.query.value, now=self._now).context
        table = markup.table(HEADER, map(describe, self.memory.decisions))
        self.profile.value, self.query.value = table + markup.text(f"The profile:\n{profile}"), ""

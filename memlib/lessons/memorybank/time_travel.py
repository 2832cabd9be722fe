"""The time-travel widget: slide through a memory's days, recall something, and watch it strengthen."""

from datetime import datetime, timedelta

import ipywidgets as widgets
import numpy as np
from matplotlib.figure import Figure

from memlib.errors import MemlibError
from memlib.lessons.look import BLUE, INK, ORANGE, PALE, wrapped
from memlib.lessons.memorybank.decay import DAY, curve_of, label_retention
from memlib.lessons.panel import PictureWidget
from memlib.memory import Entry, Recall, instant
from memlib.methods.memorybank import MemoryBank


def end_of(start: datetime, day: int) -> datetime:
    return start + (day + 1) * DAY - timedelta(seconds=1)


def draw_day(bank: MemoryBank, chosen: Entry, start: datetime, day: int, days: int) -> Figure:
    """At the end of one day: the chosen memory's curve so far, and every exchange's retention."""
    # Fixed margins and one collection of bars keep a redraw short enough for a slider.
    figure = Figure(figsize=(9, 3.1))
    margins = {"left": 0.07, "right": 0.99, "bottom": 0.17, "top": 0.9, "wspace": 0.06}
    one, everything = figure.subplots(1, 2, sharey=True, gridspec_kw=margins)
    points, values = curve_of(bank.trace(chosen), bank.forgetting, start, days + 1)
    one.plot(points, values, color=PALE, lw=1)
    one.plot(points[points <= day + 1], values[points <= day + 1], color=ORANGE, lw=2)
    one.axvline(day + 1, color=INK, lw=0.8)
    label_retention(one, bank.forgetting, days + 1)
    one.set_title(wrapped(chosen.text, 60), size=9.5, y=1, parse_math=False)

    held = [entry for entry in bank.entries(now=end_of(start, day)) if entry.kind == bank.kind]
    total = sum(entry.kind == bank.kind for entry in bank.entries(now=end_of(start, days)))
    colours = [ORANGE if entry.id == chosen.id else BLUE if entry.status == "active" else PALE for entry in held]
    everything.vlines(np.arange(len(held)), 0, [max(entry.score, 0.015) for entry in held], colours, lw=240 / total)
    everything.axhline(bank.forgetting.threshold, color=INK, lw=0.8, ls=":")
    everything.set(xlim=(-1, total), xlabel="Exchange, in order of telling")
    everything.locator_params("x", integer=True, prune="lower")
    in_reach = sum(entry.status == "active" for entry in held)
    everything.set_title(f"Day {day}: {in_reach} of {len(held)} in reach", size=9.5, y=1)
    return figure


class TimeTravel(PictureWidget):
    """Only the button changes the memory."""

    def __init__(self, bank: MemoryBank, start: datetime, days: int) -> None:
        self._bank, self._start, self._days = bank, start, days
        self._entries = [entry for entry in bank.entries(now=end_of(start, days)) if entry.kind == bank.kind]
        if not self._entries:
            raise MemlibError("The memory holds no exchange from these days.")
        choices = [(wrapped(entry.line, 110), number) for number, entry in enumerate(self._entries)]
        self.memory = widgets.Dropdown(options=choices, description="Memory", layout={"width": "70%"})
        self.day = widgets.IntSlider(0, 0, days, description="Day", layout={"width": "70%"})
        self.play = widgets.Play(0, min=0, max=days, interval=400)
        self.recall = widgets.Button(description="Recall it today", button_style="primary")
        widgets.jslink((self.play, "value"), (self.day, "value"))
        self.on([self.recall], self._reinforce)
        super().__init__([self.memory, self.recall], [self.day, self.play], watched=[self.memory, self.day])

    def _reinforce(self) -> str:
        self._bank.reinforce(Recall.of([self._entries[self.memory.value]]), now=end_of(self._start, self.day.value))
        return self._paint()

    def draw(self) -> tuple[Figure, str]:
        chosen, now = self._entries[self.memory.value], end_of(self._start, self.day.value)
        trace, rule = self._bank.trace(chosen), self._bank.forgetting
        strength = 1 + sum(instant(time) <= instant(now) for time in trace.recalls)
        untold, faded = instant(now) < instant(chosen.time), rule.has_faded(trace, now)
        status = f"Strength {strength}, retention {rule.retention(trace, now):.2f}."
        status += " It has faded: go back to an earlier day to rescue it." * faded
        self.recall.disabled = untold or faded
        figure = draw_day(self._bank, chosen, self._start, self.day.value, self._days)
        return figure, "Not said yet." if untold else status

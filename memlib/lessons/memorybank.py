"""Pictures and widgets for the MemoryBank lessons."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from random import Random
from typing import Any

import ipywidgets as widgets
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.optimize import curve_fit

from memlib.datasets import Conversation
from memlib.evaluation.scores import ranking_score
from memlib.lessons.panel import Panel, PictureWidget, html_table
from memlib.lessons.plots import (
    BLUE,
    GREEN,
    GREY,
    INK,
    LABELS,
    ORANGE,
    PALE,
    RED,
    SKY,
    canvas,
    colour_of,
    legend_beside,
    wrapped,
)
from memlib.memory import Entry, MemlibError, Recall, instant
from memlib.methods.memorybank import Forgetting, MemoryBank, Trace
from memlib.metrics import interval
from memlib.paths import DATA

DAY = timedelta(days=1)

Curve = Callable[[np.ndarray], np.ndarray]
FORMULAS: dict[str, Callable[..., np.ndarray]] = {
    "exp(-t/S)": lambda t, s: np.exp(-t / s),
    "a exp(-t/S)": lambda t, a, s: a * np.exp(-t / s),
    "a t^-b": lambda t, a, b: a * t**-b,
}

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


# Pictures of forgetting. Every value in them comes from `Forgetting.retention`, as the method's own do.


def trace_on(*recall_days: float, start: datetime = datetime(2024, 1, 1)) -> Trace:
    """A memory stored on day 0 and recalled on these days."""
    return Trace("example", start, tuple(start + day * DAY for day in recall_days))


def days_since(start: datetime, time: datetime) -> float:
    return (instant(time) - instant(start)) / DAY.total_seconds()


def curve_of(trace: Trace, rule: Forgetting, start: datetime, days: float) -> tuple[np.ndarray, np.ndarray]:
    """Days since `start`, and the retention on each. Both sides of every recall are sampled, so the teeth are sharp."""
    edges = [days_since(start, time) + nudge for time in (trace.stored, *trace.recalls) for nudge in (-1e-4, 1e-4)]
    points = np.array(sorted([*np.linspace(0, days, 300), *edges]))
    points = points[(points > days_since(start, trace.stored)) & (points <= days)]
    return points, np.array([rule.retention(trace, start + day * DAY) for day in points])


def label_retention(axes: Any, rule: Forgetting, days: float) -> None:
    axes.set(xlabel="Day", ylabel="Retention R", xlim=(0, days), ylim=(0, 1.08))
    if rule.threshold:
        axes.axhspan(0, rule.threshold, color=GREY, alpha=0.2, lw=0, label="hidden from recall")


def draw_curves(traces: Mapping[str, Trace], rule: Forgetting, days: float, title: str) -> Figure:
    """Each memory's retention since it was stored, with a mark at each recall."""
    figure, [axes] = canvas(title, "Live · computed from the rule")
    # Each is thinner than the last, so that none hides another where they coincide.
    colours, widths = (GREY, BLUE, ORANGE, GREEN, RED), np.linspace(1.6 * len(traces), 1.6, len(traces))
    for (label, trace), colour, width in zip(traces.items(), colours, widths, strict=False):
        axes.plot(*curve_of(trace, rule, trace.stored, days), color=colour, lw=width, label=label)
        recalls = [days_since(trace.stored, time) for time in trace.recalls]
        axes.plot(recalls, [1.04] * len(recalls), "v", color=colour)
    label_retention(axes, rule, days)
    legend_beside(axes)
    return figure


def history_of(bank: MemoryBank, user: Conversation, start: datetime) -> pd.DataFrame:
    """A row for each exchange: when it was stored and recalled, in days, and whether a question rests on it."""
    needed = {turn for question in user.questions for turn in question.evidence}
    said = {turn.id: turn.text for turn in user.turns}
    rows = [
        {
            "question": entry.id,
            "text": said[entry.sources[0]],
            "asked_about": int(entry.sources[0] in needed),
            "stored_on": days_since(start, entry.time),
            "recalled_on": " ".join(f"{days_since(start, time):.4f}" for time in bank.trace(entry).recalls),
            "strength": 1 + len(bank.trace(entry).recalls),
            "unit_days": bank.forgetting.unit / DAY,
        }
        for entry in bank.entries(now=user.turns[-1].time)
        if entry.kind == bank.kind
    ]
    return pd.DataFrame({"method": "memorybank", "seed": 0, "user": user.user} | row for row in rows)


def draw_decay_map(history: pd.DataFrame, rule: Forgetting, days: int, title: str, source: str) -> Figure:
    """Every exchange's retention over time, oldest at the top. Some that questions rest on are quoted."""
    points, grid = np.linspace(0, days, 6 * days + 1)[1:], []
    for stored, recalls in zip(history["stored_on"], history["recalled_on"].fillna(""), strict=True):
        trace = trace_on(*(float(day) - stored for day in recalls.split()))
        ages = points - stored
        grid.append([rule.retention(trace, trace.stored + age * DAY) if age >= 0 else np.nan for age in ages])
    figure, [axes] = canvas(title, source, size=(10.5, 5))
    extent = (0, days, len(grid) - 0.5, -0.5)
    image = axes.imshow(grid, "magma", vmin=0, vmax=1, aspect="auto", extent=extent, interpolation="nearest")
    figure.colorbar(image, label="Retention R", shrink=0.8, location="left", pad=0.02)
    axes.set(xlabel="Day", ylabel="Exchange, in order of telling")
    quoted: list[int] = []
    for row in np.flatnonzero(history["asked_about"]).tolist():
        if not quoted or row - quoted[-1] >= len(grid) / 30:
            quoted.append(row)
    labels = [wrapped(history["text"].iloc[row], 66) for row in quoted]
    axes.secondary_yaxis("right").set_yticks(quoted, labels, size=8, parse_math=False)
    return figure


def draw_trade_off(rows: pd.DataFrame, metrics: Sequence[str], title: str, source: str) -> Figure:
    """Each rule's score against the share of memories that it leaves in reach."""
    figure, panels = canvas(title, f"{source} · bars: 95% intervals over users", len(metrics), (9, 3.7), sharex=True)
    for axes, metric in zip(panels, metrics, strict=True):
        for shift, (rule, of_rule) in enumerate(rows.groupby("rule", sort=False)):
            variants = [(variant["kept"].mean(), interval(variant, metric)) for _, variant in of_rule.groupby("method")]
            variants.sort(key=lambda variant: variant[0])
            x = [
                kept + 0.006 * (shift - 2) * (len(variants) > 1) for kept, _ in variants
            ]  # apart, so that bars can be seen
            errors = np.array([(score.mean - score.low, score.high - score.mean) for _, score in variants]).T
            y, colour = [score.mean for _, score in variants], colour_of(str(rule))
            axes.errorbar(x, y, errors, fmt="o-", color=colour, ms=4, elinewidth=1, label=rule)
            if rule == "keep_all":
                axes.axhline(y[0], color=INK, lw=0.8, ls=":")
        axes.set(xlabel="Share of exchanges kept", ylabel=LABELS[metric], xlim=(0, 1.04), ylim=(0, None))
    legend_beside(panels[-1])
    return figure


# How people forget: savings on relearning, from Murre and Dros 2015 (PLOS ONE, Table 3, CC BY).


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


# The time-travel widget: slide through a memory's days, recall something, and watch it strengthen.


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


# Scoring replies by hand, on MemoryBank's scale.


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
            self.page.value = html_table(header, [(label, reply[column]) for label, column in shown.items()])
            return
        rows = self.ratings.assign(overall=lambda rows: rows["correctness"] + rows["coherence"])
        means = rows.assign(ranking=ranking_score(rows, "overall")).groupby("method")[[*SCALES, "ranking"]].mean()
        self.page.value = html_table(["Your scores", *means], means.round(2).reset_index().to_numpy().tolist())
        self.children = (self.page,)

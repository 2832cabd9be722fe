"""Pictures of forgetting. Every value in them comes from `Forgetting.retention`, as the method's own do."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from memlib.datasets.records import Conversation
from memlib.lessons.look import BLUE, GREEN, GREY, INK, ORANGE, RED, canvas, colour_of, legend_beside, wrapped
from memlib.lessons.plots import LABELS
from memlib.memory import instant
from memlib.methods.memorybank import Forgetting, MemoryBank, Trace
from memlib.metrics import interval

DAY = timedelta(days=1)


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
            arms = [(arm["kept"].mean(), interval(arm, metric)) for _, arm in of_rule.groupby("method")]
            arms.sort(key=lambda arm: arm[0])
            x = [kept + 0.006 * (shift - 2) * (len(arms) > 1) for kept, _ in arms]  # apart, so that bars can be seen
            errors = np.array([(score.mean - score.low, score.high - score.mean) for _, score in arms]).T
            y, colour = [score.mean for _, score in arms], colour_of(str(rule))
            axes.errorbar(x, y, errors, fmt="o-", color=colour, ms=4, elinewidth=1, label=rule)
            if rule == "keep_all":
                axes.axhline(y[0], color=INK, lw=0.8, ls=":")
        axes.set(xlabel="Share of exchanges kept", ylabel=LABELS[metric], xlim=(0, 1.04), ylim=(0, None))
    legend_beside(panels[-1])
    return figure

"""Plots and tables of result rows. The lessons and the gallery share them."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from memlib.lessons.look import BLUE, GREEN, GREY, INK, ORANGE, PINK, RED, SKY, canvas, colour_of, legend_beside
from memlib.metrics import STAGES, Interval, balanced_interval, interval

LABELS = {
    "correct": "Share of answers correct",
    "balanced_accuracy": "Balanced accuracy",
    "follows": "Free replies that follow the taste",
    "degenerate": "Share of replies degenerate",
    "f1": "Answer F1",
    "recall_at_5": "Evidence recall@5",
    "recall_at_10": "Evidence recall@10",
    "retrieved": "Share with evidence in the top three",
    "hit_at_1": "Hit@1",
    "hit_at_3": "Hit@3",
    "mrr": "Mean reciprocal rank",
    "auc": "AUC, liked against disliked",
    "memory_failure": "Memory-attributed failures",
    "good_personalization": "Good Personalization",
    "bad_personalization": "Bad Personalization",
    "declined": "Share declined",
    "share": "Share",
    "tokens": "Prompt tokens a question",
    "write_seconds": "Seconds to write a turn",
    "answer_seconds": "Seconds to recall and answer",
    "read_seconds": "Seconds to read a question",
}


def _groups(rows: pd.DataFrame, column: str = "method") -> dict[str, pd.DataFrame]:
    return {str(name): group for name, group in rows.groupby(column, sort=False)}


def pick(rows: pd.DataFrame, methods: Iterable[str]) -> pd.DataFrame:
    """These methods' rows, in this order."""
    return pd.concat(rows[rows["method"] == method] for method in methods)


def _score(rows: pd.DataFrame, metric: str) -> Interval:
    """A share's interval is cut off at 0 and 1, which a t-interval over few users can pass."""
    score = balanced_interval(rows) if metric == "balanced_accuracy" else interval(rows, metric)
    return Interval(*np.clip(astuple(score), 0, 1).tolist()) if _is_share(rows, metric) else score


def _is_share(rows: pd.DataFrame, metric: str) -> bool:
    return metric == "balanced_accuracy" or ("seconds" not in metric and rows[metric].dropna().between(0, 1).all())


def _bar(axes: Any, place: float, rows: pd.DataFrame, metric: str, colour: str, thickness: float = 0.7) -> None:
    score = _score(rows, metric)
    axes.barh(place, score.mean, thickness, color=colour)
    axes.hlines(place, score.low, score.high, color=GREY if colour == INK else INK, lw=1.2)
    label = f"{score.mean:.0f}" if score.mean > 10 else f"{score.mean:.2f}"
    axes.annotate(label, (max(score.mean, score.high), place), (4, 0), textcoords="offset points", va="center", size=9)


def scores_table(rows: pd.DataFrame, metrics: Sequence[str], by: str = "method") -> pd.DataFrame:
    """Means with their 95% intervals over users."""
    groups = _groups(rows, by).items()
    return pd.DataFrame({name: {metric: str(_score(group, metric)) for metric in metrics} for name, group in groups}).T


def compare(rows: pd.DataFrame, metrics: Sequence[str], title: str, source: str, over: str = "users") -> Figure:
    """A panel for each metric and a bar for each method."""
    methods = _groups(rows)
    size = (9, 1.5 + 0.33 * len(methods))
    figure, panels = canvas(title, f"{source} · lines: 95% intervals over {over}", len(metrics), size, sharey=True)
    for axes, metric in zip(panels, metrics, strict=True):
        for place, (method, group) in enumerate(methods.items()):
            _bar(axes, place, group, metric, colour_of(method))
        reach = 1.15 * axes.get_xlim()[1]
        if _is_share(rows, metric):
            reach = max(reach, 0.5)  # or one in a hundred would fill the panel
            axes.set_xticks(np.linspace(0, 1, 3 if reach > 0.8 and len(metrics) > 2 else 6))
        axes.set(xlabel=LABELS.get(metric, metric), xlim=(0, reach))
    panels[0].set_yticks(range(len(methods)), methods, parse_math=False)
    panels[0].invert_yaxis()
    return figure


def compare_by(rows: pd.DataFrame, column: str, metric: str, title: str, source: str, over: str = "users") -> Figure:
    """A panel for each value of a column, such as the kind of question, and a bar for each method."""
    kinds, methods = _groups(rows, column), list(_groups(rows))
    size = (9, 1.8 + 0.3 * len(methods))
    source = f"{source} · lines: 95% intervals over {over}"
    figure, panels = canvas(title, source, len(kinds), size, sharey=True, sharex=True)
    for axes, (kind, of_kind) in zip(panels, kinds.items(), strict=True):
        for method, group in _groups(of_kind).items():
            _bar(axes, methods.index(method), group, metric, colour_of(method))
        axes.set_title(kind, parse_math=False)
        axes.set(xlim=(0, 1 + 0.07 * len(kinds)), xticks=[0, 0.5, 1], xticklabels=["0", "0.5", "1"])
    panels[(len(kinds) - 1) // 2].set_xlabel(LABELS.get(metric, metric))
    panels[0].set_yticks(range(len(methods)), methods, parse_math=False)
    panels[0].invert_yaxis()
    return figure


def trend(
    rows: pd.DataFrame, column: str, metric: str, title: str, source: str, label: str, by: str = "", over: str = "users"
) -> Figure:
    """A line for each method, over a column that doubles, such as the number of preferences. `by` makes panels."""
    kinds = _groups(rows, by) if by else {"": rows}
    figure, panels = canvas(title, f"{source} · lines: 95% intervals over {over}", len(kinds), sharey=True)
    for axes, (kind, of_kind) in zip(panels, kinds.items(), strict=True):
        for number, (method, group) in enumerate(methods := _groups(of_kind).items()):
            scores = {value: interval(own, metric) for value, own in group.groupby(column)}
            means, lows, highs = zip(*map(astuple, scores.values()), strict=True)
            x = np.array(list(scores)) * 1.04 ** (number - (len(methods) - 1) / 2)  # apart, so that none hides another
            axes.plot(x, means, "o-", color=colour_of(method), label=method)
            axes.vlines(x, lows, highs, color=colour_of(method), lw=1, alpha=0.7)
        axes.set_xscale("log", base=2)
        axes.set_xticks(ticks := sorted(rows[column].unique()), map(str, ticks))
        axes.set(title=kind, xlabel=label)
    panels[0].set(ylabel=LABELS.get(metric, metric), ylim=(0, 1.03))
    legend_beside(panels[-1])
    return figure


def against_cost(rows: pd.DataFrame, metric: str, costs: pd.DataFrame, title: str, source: str) -> Figure:
    """A panel for each column of `costs`, which has a row for each method. The best place is the upper left."""
    source = f"{source} · lines: 95% intervals over users"
    figure, panels = canvas(title, source, costs.shape[1], (9, 4), sharey=True)
    for axes, (name, cost) in zip(panels, costs.items(), strict=True):
        for number, (method, group) in enumerate(_groups(rows).items()):
            score, colour = interval(group, metric), colour_of(method)
            axes.vlines(cost[method], score.low, score.high, color=colour, lw=1)
            axes.plot(
                cost[method], score.mean, "osD^v"[number % 5], color=colour, ms=7, mfc="none", mew=2, label=method
            )
        axes.set(xscale="log", xlabel=f"{LABELS.get(str(name), name)}\n(log scale)")
        axes.xaxis.set(
            major_formatter="{x:g}",
            minor_formatter=NullFormatter(),
            major_locator=LogLocator(subs=(1, 3) if cost.max() < 100 * cost.min() else (1,)),
        )
    panels[0].set(ylabel=LABELS.get(metric, metric), ylim=(0, None))
    legend_beside(panels[-1])
    return figure


def failures(
    rows: pd.DataFrame, title: str, source: str, column: str = "failure", stages: Sequence[str] = STAGES
) -> Figure:
    """Each method's wrong answers, by the first stage that failed."""
    methods = _groups(rows)
    figure, [axes] = canvas(title, source, size=(9, 1.6 + 0.33 * len(methods)))
    left = pd.Series(0.0, list(methods))
    reach = min(1, 0.05 + max(group[column].isin(stages).mean() for group in methods.values()))
    for stage, colour in zip(stages, (*(RED, PINK, ORANGE, GREEN)[: len(stages) - 1], SKY), strict=True):
        shares = pd.Series({method: (group[column] == stage).mean() for method, group in methods.items()})
        bars = axes.barh(range(len(methods)), shares, 0.7, left, color=colour, label=stage)
        axes.bar_label(
            bars, [f"{share:.2f}" * bool(share > 0.045 * reach) for share in shares], label_type="center", size=9
        )
        left += shares
    axes.set_yticks(range(len(methods)), methods, parse_math=False)
    axes.set(xlabel="Share of all questions", xlim=(0, reach))
    axes.invert_yaxis()
    legend_beside(axes)
    return figure


def learning_curve(curve: pd.DataFrame, title: str, source: str, unit: str = "nats a reply token") -> Figure:
    """Training and held-out loss, with a line for each seed."""
    figure, [axes] = canvas(title, source, size=(9, 3.2))
    for number, (_, run) in enumerate(curve.groupby("seed")):
        labels = ["a training batch", "held out"] if number == 0 else [None, None]
        checked = run.dropna(subset="held_out_loss")
        axes.plot(run["step"], run["loss"], ".", color=SKY, ms=4, label=labels[0])
        if len(checked):
            axes.plot(checked["step"], checked["held_out_loss"], "o-", color=BLUE, ms=4, label=labels[1])
    axes.set(xlabel="Step", ylabel=f"Loss ({unit})", ylim=(0, None))
    legend_beside(axes)
    return figure


def loss_curves(curves: pd.DataFrame, title: str, source: str, window: int = 25) -> Figure:
    """Training loss, with a line for each method and seed."""
    figure, [axes] = canvas(title, f"{source} · means of {window} steps", size=(9, 3.2))
    for (method, seed), run in curves.groupby(["method", "seed"], sort=False):
        smooth = run["loss"].rolling(window, min_periods=1).mean()
        axes.plot(run["step"], smooth, color=colour_of(method), label=method if seed == 0 else None)
    axes.set(xlabel="Step", ylabel="Loss (nats)", ylim=(0, None))
    legend_beside(axes)
    return figure

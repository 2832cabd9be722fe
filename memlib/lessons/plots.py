"""The workbook's look, and the figures that many lessons share."""

import inspect
import io
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import astuple
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import seaborn
from IPython.display import Code
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter
from matplotlib_inline.backend_inline import set_matplotlib_formats

from memlib.memory import one_line
from memlib.metrics import STAGES, Interval, balanced_interval, interval

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, SKY, GREEN, ORANGE, RED, PINK = "#0072B2", "#56B4E9", "#009E73", "#E69F00", "#D55E00", "#CC79A7"
WINE, OLIVE, INDIGO = "#882255", "#999933", "#332288"  # Tol's, for when six are too few
INK, GREY, PALE = "#222222", "#777777", "#C4C4C4"
METHOD_COLOURS = {
    "none": PALE, "wrong_user": GREY, "recent": ORANGE, "full": PINK, "dense": SKY, "memorybank": BLUE, "oracle": INK,
    "exponential": BLUE, "power_law": GREEN, "oldest_first": ORANGE, "random": GREY, "keep_all": INK,
    "fixed_threshold": RED,
    "135M": PINK, "360M": SKY, "tuned": BLUE, "checked": GREEN, "forced": ORANGE,
    "keywords": PALE, "tfidf": GREY, "published": RED, "varied": ORANGE, "hard_negatives": PINK, "lora": SKY,
    "shipped": GREEN, "repaired": GREEN, "text": BLUE, "text_tuned": BLUE, "lstm": PINK, "gate_dense": ORANGE,
    "lstm_dense": BLUE, "softmax_dense": SKY, "oasst1": GREY, "padded": INK, "choice_loss": ORANGE,
    "tokens": SKY, "slots": PINK, "read": BLUE, "words": GREEN, "longest": GREY, "odd_one_out": GREY,
    "popularity": GREY, "logistic": PINK, "logistic_tags": PINK, "mean_rating": GREY, "untuned": PALE, "complete": RED,
    "relevant": SKY, "tsa": BLUE, "hsumm": OLIVE, "pkr": INK, "ntp": WINE, "cig": RED, "tft": BLUE, "dpo": SKY,
    "simpo": GREEN, "no_thinking": BLUE, "generic_cot": RED, "prime": OLIVE,
    "similar": SKY, "swapped": GREY, "opposite": RED, "tft_swapped": GREY, "thinking_alone": PINK,
    "logistic_and_mean": PINK, "one_adapter": SKY,
    "untrained": PALE, "warm_up": ORANGE, "more_supervised": PINK, "answer_only": RED, "stage_wise": BLUE,
    "salimory": GREEN, "perfect": INK, "only_filter": BLUE, "free_noise": RED,
    "plain_wordings": GREY, "no_fact": GREY, "no_preference": GREY, "no_working": GREY,
    "hybrid": RED, "hybrid_reranked": WINE, "preflstm": PINK, "memorybank_exchanges": BLUE,
    "meaning": BLUE, "+ keywords": SKY, "+ neighbours": GREEN, "+ speaker": ORANGE, "+ dates": RED, "+ salience": PINK,
    "as_said": GREY, "with_dates": RED,
    "en_random": GREY, "en_as_published": SKY, "en": BLUE, "zh_random": GREY, "zh_as_published": SKY, "zh": BLUE,
}  # fmt: skip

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


# One look for every lesson: colours, blank figures, and text that stays text.


def set_style() -> None:
    settings = {"figure.dpi": 100, "axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}
    seaborn.set_theme("notebook", "ticks", [BLUE, ORANGE, GREEN, RED, PINK, SKY], font_scale=0.85, rc=settings)
    matplotlib.rcParams["text.parse_math"] = False
    set_matplotlib_formats("png")
    pd.set_option("display.max_colwidth", 400, "display.precision", 3, "display.html.use_mathjax", False)


def colour_of(method: str) -> str:
    return METHOD_COLOURS.get(method, INDIGO)


def canvas(title: str, source: str = "", columns: int = 1, size: tuple[float, float] = (9, 3.4), **grid: Any) -> Any:
    """A figure and its row of axes. `source` says whether the numbers are live or recorded, and on what data."""
    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle(title, x=0.01, ha="left", weight="bold", parse_math=False)
    if source:
        figure.supxlabel(source, x=0.99, ha="right", size=8.5, color=GREY, parse_math=False)
    return figure, figure.subplots(1, columns, squeeze=False, **grid)[0]


def legend_beside(axes: Any) -> None:
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def wrapped(text: str, width: int, lines: int = 1) -> str:
    return textwrap.fill(one_line(text), width, max_lines=lines, placeholder="…")


def png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png")
    return file.getvalue()


def source_of(thing: Any) -> Code:
    return Code(textwrap.dedent(inspect.getsource(thing)), language="python")


def diagram(
    title: str, *rows: Sequence[str], chains: int | None = None, links: Sequence[tuple[str, str]] = ()
) -> Figure:
    """Rows of boxes, in which "" leaves a gap. Arrows run along the first `chains` rows (default: all), and `links`."""
    width = max(map(len, rows))
    figure, [axes] = canvas(title, size=(9, 0.45 + 0.95 * len(rows)))
    axes.set(xlim=(-0.5, width - 0.5), ylim=(len(rows) - 0.5, -0.5))
    axes.set_axis_off()
    boxes: dict[str, Any] = {}
    for y, row in enumerate(rows):
        style = {"boxstyle": "round,pad=0.5", "fc": "white", "ec": (BLUE, ORANGE, GREEN)[y % 3], "lw": 1.6}
        boxes |= {
            name: axes.text(x, y, wrapped(name, 80 // width, 3), ha="center", va="center", size=9.5, bbox=style)
            for x, name in enumerate(row)
            if name
        }
    along = [pair for row in rows[:chains] for pair in zip(row, row[1:], strict=False) if all(pair)]
    for tail, head in ([boxes[name] for name in pair] for pair in [*along, *links]):
        arrow = {"arrowstyle": "-|>", "color": GREY, "patchA": tail.get_bbox_patch(), "patchB": head.get_bbox_patch()}
        axes.annotate("", head.get_position(), tail.get_position(), arrowprops=arrow)
    return figure


# Plots and tables of result rows. The lessons and the gallery share them.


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

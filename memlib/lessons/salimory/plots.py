"""Pictures of credit assignment: learning by stage, and which reward moves which stage."""

from collections.abc import Mapping, Sequence

import pandas as pd
from matplotlib.figure import Figure

from memlib.lessons.look import canvas, colour_of, legend_beside
from memlib.methods.salimory.grammar import STAGES
from memlib.metrics import paired_difference

CURVE_LABELS = {
    **{stage: f"True {stage} term (0 to 1)" for stage in STAGES},
    "no_spread": "Share of groups with no spread",
    "kept": "Share of turns kept",
    "kl": "KL (nats a token)",
    "clipped": "Share of tokens outside the clip",
}
WINDOW = 12


def reward_curves(curves: pd.DataFrame, columns: Sequence[str], title: str, source: str) -> Figure:
    """A panel for each column. A line is a method's mean over seeds, and its band their range."""
    source += f" · means of {WINDOW} steps" + " · bands: range of the seeds" * (curves["seed"].nunique() > 1)
    figure, panels = canvas(title, source, len(columns))
    for axes, column in zip(panels, columns, strict=True):
        for method, own in curves.groupby("method", sort=False):
            smooth = own.pivot(index="step", columns="seed", values=column).rolling(WINDOW, 1, center=True).mean()
            axes.plot(smooth.mean(axis=1), color=colour_of(str(method)), label=method)
            axes.fill_between(
                smooth.index, smooth.min(axis=1), smooth.max(axis=1), color=colour_of(str(method)), alpha=0.15, lw=0
            )
        axes.set(xlabel="Step", ylabel=CURVE_LABELS[column])
    legend_beside(panels[-1])
    return figure


def reward_matrix(rows: pd.DataFrame, arms: Mapping[str, str], start: str, source: str) -> Figure:
    """How each stage's term moves from `start`, for arms that were each paid for one stage."""
    by_user = rows.groupby(["method", "user"], as_index=False)[list(STAGES)].mean().assign(question="all")
    changes = [[paired_difference(by_user, stage, arm, start) for stage in STAGES] for arm in arms.values()]
    points = [[100 * change.mean for change in row] for row in changes]
    title, reach = "Which reward moves which stage?", 1.6 * max(abs(value) for row in points for value in row) or 1
    figure, [axes] = canvas(title, f"{source} · points of the true term, with 95% intervals over users", size=(7, 3.6))
    axes.imshow(points, "RdBu", vmin=-reach, vmax=reach, aspect="auto")
    for y, row in enumerate(changes):
        for x, change in enumerate(row):
            text = f"{100 * change.mean:+.1f}\n[{100 * change.low:+.1f}, {100 * change.high:+.1f}]"
            axes.text(x, y, text, ha="center", va="center")
    axes.set(xticks=range(len(STAGES)), xticklabels=STAGES, xlabel="The stage that is measured")
    axes.set(yticks=range(len(arms)), yticklabels=list(arms), ylabel="The stage that is rewarded")
    return figure

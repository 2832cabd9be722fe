"""One look for every lesson: colours, blank figures, and text that stays text."""

import inspect
import io
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib
import pandas as pd
import seaborn
from IPython.display import Code
from matplotlib.figure import Figure
from matplotlib_inline.backend_inline import set_matplotlib_formats

from memlib.memory import one_line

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

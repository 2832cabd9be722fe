"""Pictures and widgets for the Pref-LSTM lessons."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime, time
from itertools import compress
from typing import Any

import ipywidgets as widgets
import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from scipy.special import softmax
from sklearn.linear_model import Ridge

from memlib.chat import Chat
from memlib.lessons.chat import ChatWidget
from memlib.lessons.panel import PictureWidget
from memlib.lessons.plots import BLUE, GREEN, GREY, ORANGE, PALE, canvas, colour_of, legend_beside, wrapped
from memlib.memory import MemlibError, Recall
from memlib.methods.preflstm import GatedVector, PrefLSTM, SlotMemory
from memlib.methods.preflstm.filter import PreferenceFilter
from memlib.models.encoder import Encoder
from memlib.models.reader import Reader

MOST_WORDS, TRIALS = 30, 64

MOST_TURNS, MOST_SLOTS, MOST_OPTIONS = 12, 8, 6


# Looking inside the preference filter: the words that drive it, and whether its probabilities can be trusted.


def word_effects(filter: PreferenceFilter, text: str) -> pd.Series:
    """What each word adds to the log-odds of a preference, by a linear fit over random halves of the sentence."""
    words = text.split()
    if not 0 < len(words) <= MOST_WORDS:
        raise MemlibError(f"Type a sentence of 1 to {MOST_WORDS} words.")
    # Leaving out one word at a time shows nothing where a sentence says its preference twice.
    halves = np.random.default_rng(0).random((TRIALS // 2, len(words))) < 0.5
    kept = np.concatenate([halves, ~halves])
    verdicts = filter.read([" ".join(compress(words, row)) for row in kept])
    return pd.Series(Ridge().fit(kept, [verdict.log_odds for verdict in verdicts]).coef_, words)


def draw_verdict(filter: PreferenceFilter, text: str) -> Figure:
    effects, [verdict] = word_effects(filter, text), filter.read([text])
    things = ", ".join(f"{'likes' if sign > 0 else 'dislikes'} {thing}" for thing, sign in verdict.things)
    title = f"p(preference) = {verdict.probability:.2f}" + f": {things}" * (verdict.probability >= 0.5)
    figure, [axes] = canvas(wrapped(title, 90), "Live · fitted over random halves of the sentence", size=(9, 2.8))
    axes.bar(range(len(effects)), effects, color=np.where(effects > 0, BLUE, ORANGE))
    axes.axhline(0, color=GREY, lw=0.8)
    labels = [word[:14] for word in effects.index]
    axes.set_xticks(range(len(effects)), labels, rotation=60 * (len(effects) > 12), parse_math=False)
    reach = 1.1 * max(2, effects.abs().max())
    axes.set(ylabel="Push towards\npreference (log-odds)", ylim=(-reach, reach))
    return figure


def draw_calibration(rows: pd.DataFrame, title: str, source: str) -> Figure:
    """A panel for each dataset. A filter that can be taken at its word lies on the diagonal."""
    datasets = dict(list(rows.groupby("dataset", sort=False)))
    source = f"{source} · five bins; a dot's area is its share of the turns"
    figure, panels = canvas(title, source, len(datasets), (9, 3.6), sharey=True)
    for axes, (name, turns) in zip(panels, datasets.items(), strict=True):
        axes.plot([0, 1], [0, 1], ":", color=GREY)
        for method, own in turns.groupby("method", sort=False):
            bins = own.groupby((own["probability"] * 5).astype(int).clip(upper=4))
            means, colour = bins[["probability", "label"]].mean(), colour_of(str(method))
            axes.plot(means["probability"], means["label"], color=colour, label=method)
            axes.scatter(means["probability"], means["label"], 500 * bins.size() / len(own), color=colour, alpha=0.7)
        axes.set(title=name, xlabel="Probability given", xlim=(-0.07, 1.07), ylim=(-0.07, 1.07))
    panels[0].set_ylabel("Share that are preferences")
    legend_beside(panels[-1])
    return figure


class FilterWidget(PictureWidget):
    """Type a sentence and press Enter."""

    def __init__(self, filter: PreferenceFilter, text: str) -> None:
        self.filter = filter
        self.text = widgets.Text(text, placeholder="Type a sentence", continuous_update=False, layout={"width": "95%"})
        super().__init__([self.text])

    def draw(self) -> tuple[Figure, str]:
        figure = draw_verdict(self.filter, self.text.value)
        return figure, figure.get_suptitle()


# Pictures of a preference memory at work, and the widgets that wrap them.


def gate_trace(controller: GatedVector, vectors: np.ndarray) -> np.ndarray:
    """The gate f at each turn (turns, size)."""
    M, gates = controller.W_M.weight.new_zeros(controller.size), []
    with torch.no_grad():
        for x in torch.from_numpy(vectors).to(M):
            M, f = controller.step(M, x)
            gates.append(f)
    return torch.stack(gates).float().cpu().numpy()


def draw_gates(controller: GatedVector, encoder: Encoder, lines: Sequence[str]) -> Figure:
    """Each turn's gate, and the weight that the turn has in the memory once all are written."""
    if not 0 < len(lines) <= MOST_TURNS:
        raise MemlibError(f"Give 1 to {MOST_TURNS} preferences, one a line.")
    f = gate_trace(controller, encoder.encode(lines))
    left = [((1 - f[turn]) * f[turn + 1 :].prod(0)).mean() for turn in range(len(f))]
    size = (9, 1.7 + 0.32 * len(lines))
    figure, (gates, shares) = canvas("The gate, turn by turn", "Live", 2, size, sharey=True, width_ratios=(3, 2))
    spread = gates.violinplot(list(f), range(len(lines)), orientation="horizontal", widths=0.8, showextrema=False)
    for body in spread["bodies"]:
        body.set(color=ORANGE, alpha=1)
    gates.set_yticks(range(len(lines)), [wrapped(line, 42) for line in lines], parse_math=False)
    gates.set(xlabel=f"f, the share kept, over {controller.size} values", xlim=(0, 1), ylim=(len(lines) - 0.5, -0.5))
    shares.bar_label(shares.barh(range(len(lines)), left, color=BLUE), fmt=" %.2f", size=9)
    shares.set(xlabel="Weight left at the end", xlim=(0, 1.2), xticks=[0, 0.5, 1])
    return figure


class GateWidget(PictureWidget):
    """Edit the preferences, one a line, and write them into an empty memory."""

    def __init__(self, controller: GatedVector, encoder: Encoder, lines: Sequence[str]) -> None:
        self.controller, self.encoder = controller, encoder
        self.lines = widgets.Textarea("\n".join(lines), rows=6, layout={"width": "95%"})
        self.write = widgets.Button(description="Write", button_style="primary")
        self.write.on_click(lambda _: self.redraw())
        super().__init__([self.lines], [self.write], watched=[])

    def draw(self) -> tuple[Figure, str]:
        lines = [line for line in self.lines.value.splitlines() if line.strip()]
        return draw_gates(self.controller, self.encoder, lines), ""


def slot_table(memory: PrefLSTM, query: str, now: datetime) -> pd.DataFrame:
    """One row a slot, oldest first: what it holds, what its gates have `kept`, and the query's `attention`."""
    if not isinstance(memory.controller, SlotMemory):
        raise MemlibError("This memory is one vector, and has no slots.")
    notes, addressing = [note for _, note in memory.notes(now=now)], memory.controller.addressing
    table = pd.DataFrame({"slot": [f"{'likes' if note.sign > 0 else 'dislikes'} {note.thing}" for note in notes]})
    if not notes:
        return table.assign(kept=[], attention=[])
    with torch.no_grad():
        attention = addressing.attention_logits(notes, memory.encoder.encode_query(query)).softmax(0)[:-1]
        return table.assign(kept=addressing.kept(notes).tolist(), attention=attention.tolist())


def draw_slots(memory: PrefLSTM, chooser: Reader, options: Sequence[str], now: datetime) -> Figure:
    """The slots, how a choice among the options reads them, and how the frozen model then ranks the options."""
    if not 2 <= len(options) <= MOST_OPTIONS:
        raise MemlibError(f"Give 2 to {MOST_OPTIONS} options, between commas.")
    question = f"Which would I enjoy more, {', '.join(options[:-1])} or {options[-1]}?"
    slots = slot_table(memory, question, now)
    shown = slots[(slots.index >= len(slots) - MOST_SLOTS) | (slots["attention"] > 0.1)]
    size = (9, 1.8 + 0.4 * max(3, len(shown), len(options)))
    figure, (held, ranked) = canvas(wrapped(question, 90), "Live", 2, size)
    recalls = {"no memory": Recall(), "with memory": memory.recall(question, now=now, k=1)}
    shares = {
        name: softmax(chooser.model.option_scores(chooser.prepare(question, one, now).prompt, options))
        for name, one in recalls.items()
    }
    _pairs(held, shown["slot"], {"kept by its gates": shown["kept"], "read": shown["attention"]}, (BLUE, ORANGE))
    _pairs(ranked, options, shares, (PALE, GREEN))
    held.set(xlabel="Share" if len(slots) else "No slot is filled yet")
    ranked.set(xlabel="Probability among the options")
    return figure


def _pairs(axes: Any, names: Sequence[str], values: Mapping[str, Any], colours: Sequence[str]) -> None:
    for shift, (label, widths), colour in zip((-0.19, 0.19), values.items(), colours, strict=True):
        axes.barh(np.arange(len(names)) + shift, widths, 0.36, color=colour, label=label)
    axes.set_yticks(range(len(names)), [wrapped(name, 28) for name in names], parse_math=False)
    axes.set(xlim=(0, 1), ylim=(max(1, len(names)) - 0.5, -0.5))
    if len(names):
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2)


class SlotsWidget(PictureWidget):
    """The chat, and under it the slots and the ranked options, redrawn after each message."""

    def __init__(self, chat: Chat, chooser: Reader, options: Sequence[str], day: date) -> None:
        if not isinstance(chat.memory, PrefLSTM):
            raise MemlibError("SlotsWidget shows a PrefLSTM.")
        self.memory, self.chooser, self.talk = chat.memory, chooser, ChatWidget(chat, day)
        self.options = widgets.Text(", ".join(options), description="Options", continuous_update=False)
        self.options.layout.width = "50%"
        # Send is enabled again when a reply has ended.
        self.talk.send.observe(lambda change: None if change["new"] else self.redraw(), "disabled")
        super().__init__([self.options], watched=[self.options, self.talk.day])
        self.children = [self.talk, *self.children]

    def draw(self) -> tuple[Figure, str]:
        if self.talk.day.value is None:
            raise MemlibError("Choose a date first.")
        now = datetime.combine(self.talk.day.value, time.max)
        options = [option.strip() for option in self.options.value.split(",") if option.strip()]
        figure = draw_slots(self.memory, self.chooser, options, now)
        is_open = slot_table(self.memory, options[0], now).query("kept >= 0.5")["slot"]
        return figure, f"Open slots: {'; '.join(is_open) or 'none'}"

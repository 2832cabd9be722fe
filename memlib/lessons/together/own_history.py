"""Three views of a person's own turns: when they talked, what they like, and what would have faded."""

from collections.abc import Sequence
from datetime import timedelta

import pandas as pd
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from memlib.datasets.records import Conversation
from memlib.errors import MemlibError
from memlib.lessons.look import BLUE, PALE, canvas, legend_beside, wrapped
from memlib.lessons.memorybank.decay import days_since, draw_decay_map, history_of
from memlib.memory import Turn, instant, spell_date
from memlib.methods.memorybank import Forgetting, MemoryBank
from memlib.methods.memorybank.replay import replay
from memlib.methods.preflstm import PreferenceFilter
from memlib.models.encoder import is_latin

TURNS_FILTERED, TURNS_REPLAYED, DAYS_REPLAYED = 500, 200, 90


def draw_timeline(turns: Sequence[Turn]) -> Figure:
    figure, [axes] = canvas("When you talked", f"Live · {len(turns):,} turns", size=(9, 2.8))
    days = [turn.time.date() for turn in turns]
    span = (max(days) - min(days)).days + 1
    width = 1 if span < 120 else 7 if span < 1000 else 30
    edges = [min(days) + timedelta(days=day) for day in range(0, span + width, width)]
    by_role = [[turn.time.date() for turn in turns if turn.role == role] for role in ("user", "assistant")]
    axes.hist(by_role, edges, stacked=True, color=[BLUE, PALE], label=["people", "assistant"], lw=0)
    axes.xaxis.set(major_locator=(ticks := AutoDateLocator()), major_formatter=ConciseDateFormatter(ticks))
    axes.set(xlabel="Date", ylabel="Turns a day" if width == 1 else f"Turns in {width} days")
    legend_beside(axes)
    return figure


def preferences(turns: Sequence[Turn], the_filter: PreferenceFilter) -> pd.DataFrame:
    """What Pref-LSTM's filter finds in the latest turns, surest first. It reads English only."""
    own = [turn for turn in turns if turn.role == "user" and is_latin(turn.text)][-TURNS_FILTERED:]
    verdicts = sorted(
        zip(the_filter.read([turn.text for turn in own]), own, strict=True), key=lambda pair: -pair[0].probability
    )
    rows = [
        (
            spell_date(turn.time),
            ", ".join(f"{'likes' if sign > 0 else 'dislikes'} {thing}" for thing, sign in verdict.things),
            wrapped(turn.line, 160),
            turn.id,
        )
        for verdict, turn in verdicts
        if verdict.probability >= 0.5
    ]
    return pd.DataFrame(rows, columns=["Date", "Found", "Said", "Id"])


def draw_own_decay(turns: Sequence[Turn]) -> Figure:
    """The latest turns, replayed through a MemoryBank that is then thrown away. The most recalled are quoted."""
    latest = [turn for turn in turns[-TURNS_REPLAYED:] if days_since(turn.time, turns[-1].time) < DAYS_REPLAYED]
    if not (latest := [turn for turn in latest if is_latin(turn.text)]):
        raise MemlibError("The decay map reads English only.")
    start, bank = (
        min((turn.time for turn in latest), key=instant),
        MemoryBank(forgetting=Forgetting(threshold=0.05, unit=timedelta(days=3))),
    )
    replay(bank, latest)
    history = history_of(bank, Conversation("you", tuple(latest), ()), start)
    history["asked_about"] = history.index.isin(history["strength"].nlargest(20).index)
    days, source = int(days_since(start, latest[-1].time)) + 4, f"Live · {len(latest)} turns from {spell_date(start)}"
    return draw_decay_map(history, bank.forgetting, days, "What MemoryBank would let fade", source)

import math

import numpy as np
import pytest

from memlib import MemoryBank
from memlib.datasets.simulated import START, simulate
from memlib.lessons.memorybank import (
    DAY,
    FORMULAS,
    TimeTravel,
    curve_of,
    draw_decay_map,
    end_of,
    fit,
    history_of,
    load_savings,
    trace_on,
)
from memlib.methods.memorybank import Forgetting, replay

[USER] = simulate(1, "dev", days=12)


@pytest.fixture
def bank():
    bank = MemoryBank(forgetting=Forgetting(threshold=0.05))
    replay(bank, USER.turns)
    return bank


def histories(bank):
    return [bank.trace(entry) for entry in bank.entries(now=end_of(START, 12))]


def test_replay_strengthens_only_what_was_already_said_and_still_in_reach(bank):
    recalls = [(trace, time) for trace in histories(bank) for time in trace.recalls]
    assert len(recalls) > 10 and all(time > trace.stored for trace, time in recalls)
    assert not any(bank.forgetting.has_faded(trace, time - DAY / 86_400) for trace, time in recalls)


def test_a_curve_jumps_at_a_recall():
    trace = trace_on(2)
    days, values = curve_of(trace, Forgetting(), trace.stored, 6)
    assert values[days < 2][-1] == pytest.approx(math.exp(-2), abs=1e-3)
    assert values[days > 2][0] == pytest.approx(1, abs=1e-3) and values[-1] == pytest.approx(math.exp(-4 / 2))


def test_the_map_ends_on_the_retention_that_the_method_uses(bank):
    figure = draw_decay_map(history_of(bank, USER, START), bank.forgetting, 12, "Map", "Live")
    last_column = np.asarray(figure.axes[0].images[0].get_array())[:, -1]
    assert last_column == pytest.approx([entry.score for entry in bank.entries(now=START + 12 * DAY)], abs=1e-3)


def test_sliding_redraws_and_changes_no_memory(bank):
    widget, before, pictures = TimeTravel(bank, START, 12), histories(bank), set()
    for widget.day.value in (12, 3, 7):
        pictures.add(bytes(widget.picture.value))
    assert len(pictures) == 3 and histories(bank) == before


def test_the_button_strengthens_the_chosen_memory_unless_it_has_faded(bank):
    widget, before = TimeTravel(bank, START, 40), histories(bank)
    widget.day.value = (before[0].stored - START).days
    widget.recall.click()
    after = histories(bank)
    assert len(after[0].recalls) == len(before[0].recalls) + 1 and after[1:] == before[1:]
    widget.memory.value = next(number for number, trace in enumerate(after) if not trace.recalls)
    widget.day.value = 40
    assert widget.recall.disabled and "faded" in widget.status.value


def test_a_fit_recovers_the_curve_that_made_the_data():
    savings = load_savings()
    days = savings.index.to_numpy()
    made = savings.apply(lambda _: 0.3 * days**-0.2)
    assert fit(made, FORMULAS["a t^-b"])(np.array([100.0])) == pytest.approx(0.3 * 100**-0.2, rel=1e-3)

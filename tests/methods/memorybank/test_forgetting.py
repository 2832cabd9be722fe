import math
from datetime import timedelta

import pytest
from fakes import day

from memlib import MemlibError
from memlib.methods.memorybank import Forgetting, Trace, retention
from memlib.methods.memorybank.forgetting import power_law


@pytest.mark.parametrize(("days", "strength", "expected"), [(5, 1, 0.0067), (5, 3, 0.1889), (0, 1, 1), (1e6, 1, 0)])
def test_the_papers_curve(days, strength, expected):
    assert retention(days, strength) == pytest.approx(expected, abs=5e-5)


def test_each_recall_adds_strength_and_restarts_the_clock():
    assert Forgetting().retention(Trace("e", day(1), (day(4), day(2))), day(9)) == pytest.approx(math.exp(-5 / 3))


def test_what_happens_after_now_does_not_count():
    trace = Trace("e", day(2), (day(8),))
    assert Forgetting().retention(trace, day(1)) == 0
    assert Forgetting().retention(trace, day(3)) == pytest.approx(math.exp(-1))


def test_the_unit_stretches_time():
    assert Forgetting(unit=timedelta(days=7)).retention(Trace("e", day(1)), day(8)) == pytest.approx(math.exp(-1))


def test_a_memory_fades_below_the_threshold_and_by_default_never():
    trace = Trace("e", day(1))
    assert [Forgetting(0.1).has_faded(trace, day(number)) for number in (3, 4)] == [False, True]
    assert not Forgetting().has_faded(trace, day(5000))


def test_the_power_law_adds_up_encounters():
    assert Forgetting(curve=power_law).retention(Trace("e", day(1)), day(4)) == pytest.approx(1 / 2)
    assert power_law([8, 3]) == pytest.approx(1 - 2 / 3 * 1 / 2)


@pytest.mark.parametrize(
    "call",
    [lambda: retention(-1, 1), lambda: retention(1, 0), lambda: Forgetting(1.5), lambda: Forgetting(unit=7),
     lambda: Forgetting(unit=timedelta(0))],
)  # fmt: skip
def test_impossible_settings_are_refused(call):
    with pytest.raises(MemlibError):
        call()

"""The forgetting curve, as a pure function of a memory's history and the time asked about."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from memlib.memory import MemlibError, instant


def retention(days: float, strength: float) -> float:
    """The paper's R = exp(-t/S)."""
    if days < 0 or strength <= 0:
        raise MemlibError(f"Retention needs days >= 0 and strength > 0, not {days} and {strength}.")
    return math.exp(-days / strength)


def exponential(ages: Sequence[float]) -> float:
    """The paper's rule: S starts at 1, and each recall adds 1 to it and resets t."""
    return retention(ages[-1], strength=len(ages))


def power_law(ages: Sequence[float]) -> float:
    """Each encounter leaves a mark that fades as 1/sqrt(1 + t), and the memory is lost only if all of them are."""
    return 1 - math.prod(1 - (1 + age) ** -0.5 for age in ages)


@dataclass(frozen=True)
class Trace:
    """One memory's history: when it was stored, and each time that it was recalled and used."""

    id: str
    stored: datetime
    recalls: tuple[datetime, ...] = ()


@dataclass(frozen=True)
class Forgetting:
    """A curve, and the two things that the paper leaves open: the unit of t, and when a memory is lost.

    A memory whose retention is below `threshold` is hidden from recall, never erased. At 0, none is hidden.
    The curve takes the time since storing and since each recall, oldest first, in units.
    """

    threshold: float = 0.0
    unit: timedelta = timedelta(days=1)
    curve: Callable[[Sequence[float]], float] = exponential

    def __post_init__(self) -> None:
        if not 0 <= self.threshold <= 1:
            raise MemlibError(f"The threshold is a retention between 0 and 1, not {self.threshold}.")
        if not isinstance(self.unit, timedelta) or self.unit <= timedelta(0):
            raise MemlibError(f"The unit must be a positive timedelta, such as timedelta(days=7), not {self.unit!r}.")

    def retention(self, trace: Trace, now: datetime) -> float:
        """0 before the memory was stored. Recalls later than `now` have not happened yet."""
        stored, present = instant(trace.stored), instant(now)
        if present < stored:
            return 0.0
        recalls = sorted(time for time in map(instant, trace.recalls) if stored <= time <= present)
        return self.curve([(present - time) / self.unit.total_seconds() for time in (stored, *recalls)])

    def has_faded(self, trace: Trace, now: datetime) -> bool:
        return self.retention(trace, now) < self.threshold

"""Living through a recorded conversation, so that its memories strengthen as they would in use."""

from collections.abc import Iterable

from memlib.memory import Turn, instant
from memlib.methods.memorybank.bank import MemoryBank


def replay(bank: MemoryBank, turns: Iterable[Turn], k: int = 3) -> None:
    """Each user turn is first a query, whose k results are reinforced, and is then stored."""
    for turn in sorted(turns, key=lambda turn: instant(turn.time)):
        if turn.role == "user":
            bank.reinforce(bank.recall(turn.text, now=turn.time, k=k), now=turn.time)
        bank.observe([turn])

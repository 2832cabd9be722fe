"""The shared code of the LLM memory workbook."""

from importlib import import_module
from typing import TYPE_CHECKING

from memlib.errors import MemlibError
from memlib.memory import Entry, Memory, Recall, Turn

if TYPE_CHECKING:
    from memlib.methods.hybrid import Hybrid
    from memlib.methods.memorybank import MemoryBank
    from memlib.methods.preflstm import PrefLSTM
    from memlib.methods.prime import Prime
    from memlib.methods.salimory import SaliMory

__all__ = ["Entry", "Hybrid", "MemlibError", "Memory", "MemoryBank", "PrefLSTM", "Prime", "Recall", "SaliMory", "Turn"]


def __getattr__(name: str) -> type:
    # Methods need torch, which takes seconds to load.
    if name in ("Hybrid", "MemoryBank", "PrefLSTM", "Prime", "SaliMory"):
        return getattr(import_module(f"memlib.methods.{name.lower()}"), name)
    raise AttributeError(f"module 'memlib' has no attribute {name!r}")

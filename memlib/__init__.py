"""The shared code of the LLM memory workbook."""

from typing import TYPE_CHECKING

from memlib.errors import MemlibError
from memlib.memory import Entry, Memory, Recall, Turn

if TYPE_CHECKING:
    from memlib.methods.memorybank import MemoryBank

__all__ = ["Entry", "MemlibError", "Memory", "MemoryBank", "Recall", "Turn"]


def __getattr__(name: str) -> type:
    # Methods need torch, which takes seconds to load.
    if name == "MemoryBank":
        from memlib.methods.memorybank import MemoryBank

        return MemoryBank
    raise AttributeError(f"module 'memlib' has no attribute {name!r}")

"""The shared code of the LLM memory workbook. The methods need torch, which loads only when one of them is used."""

import sys

from memlib.memory import Entry, MemlibError, Memory, Recall, Turn
lazy from memlib.chat import Chat
lazy from memlib.methods.hybrid import Hybrid
lazy from memlib.methods.memorybank import MemoryBank
lazy from memlib.methods.preflstm import PrefLSTM
lazy from memlib.methods.prime import Prime
lazy from memlib.methods.salimory import SaliMory
lazy from memlib.paths import share_openmp

__all__ = [
    "Chat",
    "Entry",
    "Hybrid",
    "MemlibError",
    "Memory",
    "MemoryBank",
    "PrefLSTM",
    "Prime",
    "Recall",
    "SaliMory",
    "Turn",
]

if sys.platform == "darwin":
    share_openmp()

"""Hybrid: the workbook's own memory, built from what the four papers taught and what they missed."""

from memlib.methods.hybrid.memory import Hybrid

__all__ = ["Hybrid"]

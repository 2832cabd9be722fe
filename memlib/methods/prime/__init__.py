"""PRIME (Zhang, Beauchamp and Wang 2025): episodic memory, semantic memory and personalised thinking."""

from memlib.methods.prime.memory import Prime
from memlib.methods.prime.ranker import Knowledge, Ranker

__all__ = ["Knowledge", "Prime", "Ranker"]

"""SaliMory (Zhang et al., 2026): one model that filters, files and composes, trained with stage-wise rewards."""

from memlib.methods.salimory.memory import SaliMory
from memlib.methods.salimory.policy import Policy

__all__ = ["Policy", "SaliMory"]

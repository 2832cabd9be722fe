"""Pref-LSTM (Lou and Li 2025): a filter for preferences, and a gated memory that speaks in soft tokens."""

from memlib.methods.preflstm.filter import PreferenceFilter
from memlib.methods.preflstm.gate import GatedVector
from memlib.methods.preflstm.memory import FilteredText, PrefLSTM
from memlib.methods.preflstm.slots import SlotMemory
from memlib.methods.preflstm.soft_tokens import ADVICE

__all__ = ["ADVICE", "FilteredText", "GatedVector", "PrefLSTM", "PreferenceFilter", "SlotMemory"]

"""MemoryBank (Zhong et al., arXiv 2305.10250)."""

from memlib.methods.memorybank.bank import MemoryBank
from memlib.methods.memorybank.forgetting import Forgetting, Trace, retention

__all__ = ["Forgetting", "MemoryBank", "Trace", "retention"]

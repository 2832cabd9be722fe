"""Learning how much each signal counts, from questions whose evidence is known."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from memlib.paths import CHECKPOINTS

SHIPPED_WEIGHTS = CHECKPOINTS / "hybrid.json"
WEIGHT_DECAY = 1e-3

Weights = Mapping[str, float]


@dataclass(frozen=True)
class Example:
    """One question's candidates: each signal's values, and which of them are evidence."""

    signals: Mapping[str, np.ndarray]
    is_evidence: np.ndarray


def shipped(stage: str = "search") -> dict[str, float]:
    """The weights of "search", or of "rerank"."""
    return json.loads(SHIPPED_WEIGHTS.read_text(encoding="utf-8"))[stage]


def weigh(signals: Mapping[str, np.ndarray], weights: Weights) -> np.ndarray:
    return np.array(list(weights.values())) @ np.stack([signals[name] for name in weights])


def learn(examples: Sequence[Example], names: Sequence[str]) -> dict[str, float]:
    """The weights under which a softmax over each question's candidates puts most on its evidence."""
    examples = [one for one in examples if one.is_evidence.any()]
    values = np.concatenate([np.stack([one.signals[name] for name in names], 1) for one in examples])
    wanted = np.concatenate([one.is_evidence / one.is_evidence.sum() for one in examples])
    sizes = [len(one.is_evidence) for one in examples]
    starts = np.cumsum([0, *sizes[:-1]])

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        scores = values @ weights
        scores -= np.maximum.reduceat(scores, starts).repeat(sizes)
        log_shares = scores - np.log(np.add.reduceat(np.exp(scores), starts)).repeat(sizes)
        loss, gradient = -wanted @ log_shares, (np.exp(log_shares) - wanted) @ values
        return loss / len(sizes) + WEIGHT_DECAY * weights @ weights, gradient / len(sizes) + 2 * WEIGHT_DECAY * weights

    learned = minimize(loss_and_gradient, np.zeros(len(names)), jac=True, method="L-BFGS-B").x
    return dict(zip(names, learned.round(3).tolist(), strict=True))

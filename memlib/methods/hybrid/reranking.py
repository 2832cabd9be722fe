"""A second look at the best candidates, by a model that reads the question and a turn together."""

from collections.abc import Sequence
from functools import cache
from threading import RLock

import numpy as np
import torch
from sentence_transformers import CrossEncoder

from memlib.methods.hybrid.history import NONE, History
from memlib.methods.hybrid.signals import Weights, shipped, weigh
from memlib.models.cpu import sharing_cores
from memlib.models.loading import RERANKER, best_device, best_dtype, fetching
from memlib.store import exclusive

CANDIDATES = 20
LEAD_CHARACTERS = 160


@cache
def _load(name: str) -> CrossEncoder:
    with fetching(name):
        return CrossEncoder(name, device=str(best_device()), model_kwargs={"dtype": best_dtype()})


class Reranker:
    lock = RLock()  # all of one name share a tokenizer, whose settings each call changes

    def __init__(self, name: str = RERANKER, weights: Weights | None = None) -> None:
        self.name, self.weights, self._network = str(name), weights or shipped("rerank"), _load(str(name))

    @exclusive
    def read(self, query: str, passages: Sequence[str]) -> np.ndarray:
        """The model's log-odds that each passage answers the query."""
        pairs = [(query, passage) for passage in passages]
        with sharing_cores():
            return self._network.predict(
                pairs, batch_size=8, activation_fn=torch.nn.Identity(), show_progress_bar=False
            )

    def signals(self, query: str, rows: np.ndarray, scores: np.ndarray, history: History) -> dict[str, np.ndarray]:
        """The search's own score, and the model's for each turn after the end of the one that it follows."""
        passages = []
        for row, before in zip(rows, history.before.all[rows], strict=True):
            lead = "" if before == NONE else history.entries[before].text[-LEAD_CHARACTERS:]
            passages.append(f"{lead} {history.entries[row].text}".strip())
        return {"search": scores, "read": self.read(query, passages).astype(float)}

    def rescore(self, query: str, rows: np.ndarray, scores: np.ndarray, history: History) -> np.ndarray:
        """New scores for rows that are sorted best first. Those that were not read stay below all that were."""
        read = weigh(self.signals(query, rows[:CANDIDATES], scores[:CANDIDATES], history), self.weights)
        return np.concatenate([read, scores[CANDIDATES:] - scores[len(read) - 1] + read.min()])

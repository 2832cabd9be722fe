"""FAISS search over entries."""

from collections.abc import Iterator, Sequence
from itertools import count

import faiss
import numpy as np

FIRST_FETCH = 32


class VectorIndex:
    """Exact inner-product search, which is cosine search when the vectors have unit length."""

    def __init__(self, width: int) -> None:
        self._index = faiss.IndexIDMap(faiss.IndexFlatIP(width))
        self._new_labels = count()
        self._labels: dict[str, int] = {}
        self._ids: dict[int, str] = {}

    def add(self, ids: Sequence[str], vectors: np.ndarray) -> None:
        if ids:
            labels = [next(self._new_labels) for _ in ids]
            self._index.add_with_ids(vectors, np.array(labels))
            self._labels.update(zip(ids, labels, strict=True))
            self._ids.update(zip(labels, ids, strict=True))

    def remove(self, ids: Sequence[str]) -> None:
        if labels := [self._labels.pop(id) for id in ids if id in self._labels]:
            self._index.remove_ids(faiss.IDSelectorBatch(np.array(labels)))
            for label in labels:
                del self._ids[label]

    def ranked(self, query: np.ndarray) -> Iterator[tuple[str, float]]:
        """Every (id, score), best first. Lazy, so that a caller can skip hidden entries and still get k."""
        seen: set[int] = set()
        while len(seen) < self._index.ntotal:
            # Asking for no more than there is keeps FAISS from padding with -1.
            fetch = min(max(FIRST_FETCH, 8 * len(seen)), self._index.ntotal)
            scores, labels = self._index.search(query[None], fetch)
            for score, label in zip(scores[0].tolist(), labels[0].tolist(), strict=True):
                if label not in seen:
                    seen.add(label)
                    yield self._ids[label], score

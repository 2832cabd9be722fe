"""One conversation's last prompt as the model read it, so that the next is read only from where it differs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from transformers import DynamicCache

from memlib.sequences import shared_start


class PromptCache:
    """It belongs to one conversation, and never to the model, which users share."""

    def __init__(self) -> None:
        self._cache: Any = None
        self._ids: list[int] = []
        self._weights: object = None

    @contextmanager
    def reading(self, ids: list[int], network: Any, weights: object) -> Iterator[Any]:
        """The cache to generate with, cut back to the start that it shares with `ids`. `weights` names what reads."""
        shared = len(shared_start([self._ids, ids[:-1]])) if weights == self._weights else 0
        self._ids, self._weights = [], weights  # stays empty if the reading fails half way
        if shared:
            self._cache.crop(shared - self._cache.get_seq_length())
        else:
            self._cache = DynamicCache(config=network.config)
        yield self._cache
        # A sliding window or a recurrent state cannot be wound back.
        if not any(self._cache.is_sliding) and not any(self._cache.is_linear):
            self._ids = ids

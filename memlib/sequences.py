"""Taking the start of a sequence, and cutting one up."""

from collections.abc import Iterable, Sequence
from itertools import islice, takewhile
from typing import Any

from memlib.errors import MemlibError


def require_count(k: int) -> None:
    if k < 0:
        raise MemlibError(f"k must be zero or more, not {k}.")


def first[Item](items: Iterable[Item], k: int) -> list[Item]:
    require_count(k)
    return list(islice(items, k))


def chunks[Sliceable: Sequence[Any]](items: Sliceable, size: int) -> list[Sliceable]:
    """Slices of this size. The last may be shorter."""
    return [items[start : start + size] for start in range(0, len(items), size)]  # type: ignore[misc]


def windows(spans: Sequence[tuple[int, int]], size: int, overlap: int) -> list[tuple[int, int]]:
    """Given where each token starts and ends in a text, where each overlapping run of `size` tokens does."""
    starts = range(0, len(spans) - overlap, size - overlap)
    return [(spans[start][0], spans[min(start + size, len(spans)) - 1][1]) for start in starts]


def shared_start(rows: Sequence[list[int]]) -> list[int]:
    columns = takewhile(lambda column: len(set(column)) == 1, zip(*rows, strict=False))
    return [column[0] for column in columns]

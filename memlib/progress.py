"""One progress bar for all long work."""

from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress(items: Iterable[Item], label: str) -> Iterable[Item]:
    """Shown on a terminal or in a live notebook once the work has taken a moment, and removed at the end."""
    return tqdm(items, desc=label, delay=3, leave=False, disable=None)

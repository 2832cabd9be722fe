"""One progress bar for all long work."""

import os
import sys
from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")

# The lesson runner sets this variable: nobody watches its kernels.
HEADLESS = "MEMLIB_HEADLESS"


def progress(items: Iterable[Item], label: str) -> Iterable[Item]:
    """Shown on a terminal or in a live notebook once the work has taken a moment, and removed at the end."""
    watched = sys.stderr.isatty() or ("ipykernel.zmqshell" in sys.modules and HEADLESS not in os.environ)
    if not watched:
        return items
    from tqdm.auto import tqdm  # slow to load, for a command that only prints

    return tqdm(items, desc=label, delay=3, leave=False)

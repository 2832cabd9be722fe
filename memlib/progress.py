"""One progress bar for all long work."""

import os
import sys
from collections.abc import Iterable

lazy from tqdm import tqdm

# The lesson runner sets this variable: nobody watches its kernels.
HEADLESS = "MEMLIB_HEADLESS"


def progress[Item](items: Iterable[Item], label: str) -> Iterable[Item]:
    """Shown on a terminal or in a live notebook once the work has taken a moment, and removed at the end."""
    in_notebook = "ipykernel.zmqshell" in sys.modules and HEADLESS not in os.environ
    if not (in_notebook or sys.stderr.isatty()):
        return items
    # tqdm's widget can outlive its work. A notebook shows stderr in red, and cannot move up a line for a nested bar.
    place = {"file": sys.stdout, "position": 0, "ncols": 90} if in_notebook else {}
    return tqdm(items, desc=label, delay=3, leave=False, **place)

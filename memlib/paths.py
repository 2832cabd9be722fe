"""Where the workbook keeps things, and how it shows that work is under way."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
lazy from tempfile import TemporaryDirectory, gettempdir

lazy import psutil
lazy from tqdm import tqdm

PACKAGE = Path(__file__).resolve().parent
MARKER = ".memlib-workbook"  # `memlib init` leaves this file in a copy
IS_CLONE = not (PACKAGE / "workbook").is_dir()
SHIPPED = PACKAGE.parent if IS_CLONE else PACKAGE / "workbook"

# The copy that we are in, if any. A lesson's kernel starts in its notebooks folder.
WORKBOOK = next((folder for folder in (Path.cwd(), *Path.cwd().parents) if (folder / MARKER).exists()), SHIPPED)
IS_WRITABLE = IS_CLONE or WORKBOOK != SHIPPED
NOTEBOOKS = WORKBOOK / "notebooks"
FIGURES = WORKBOOK / "figures"
RUNS = WORKBOOK / "runs" if IS_WRITABLE else Path.home() / ".cache" / "memlib"
PRIVATE = WORKBOOK / "private"  # the reader's own chats, which git ignores
DATA = WORKBOOK / "data"
RESULTS = DATA / "results"
CHECKPOINTS = DATA / "checkpoints"

# The lesson runner sets this variable: nobody watches its kernels.
HEADLESS = "MEMLIB_HEADLESS"


# Where the workbook keeps things.


def user_path(path: str | os.PathLike[str]) -> Path:
    """With ~ as the home folder. Path.expanduser would raise for a file that is named ~chats.csv."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Write to the path that this gives, and `path` is replaced whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(f".{os.getpid()}.part")  # several processes may save the same file
    try:
        yield unfinished
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def cache_folder() -> Path:
    """Slow model output and unfinished training: safe to delete, and never in git."""
    return user_path(os.environ.get("MEMLIB_CACHE") or RUNS / "cache")


def public_data_folder() -> Path:
    return user_path(os.environ.get("MEMLIB_DATA") or cache_folder() / "public")


def private_folder() -> TemporaryDirectory[str]:
    """For files made from a user's words. It is named for this process, so that it can be cleared after a kill."""
    clear_abandoned_folders()
    return TemporaryDirectory(prefix=f"memlib-private-{os.getpid()}-")


def clear_abandoned_folders() -> None:
    for folder in Path(gettempdir()).glob("memlib-private-*-*"):
        if (process := folder.name.split("-")[2]).isdecimal() and not psutil.pid_exists(int(process)):
            shutil.rmtree(folder, ignore_errors=True)


def share_openmp() -> None:
    """On a Mac, pip's PyTorch and FAISS each bring an OpenMP, and two in one process crash. Link them to one."""
    torch, faiss = (Path(str(getattr(find_spec(name), "origin", ""))).parent for name in ("torch", "faiss"))
    kept, spare = torch / "lib" / "libomp.dylib", faiss / ".dylibs" / "libomp.dylib"
    if kept.exists() and spare.exists() and not spare.samefile(kept):
        try:
            with replacing(spare) as link:
                link.symlink_to(kept.relative_to(spare.parent, walk_up=True))
        except PermissionError as error:
            raise ImportError(f"PyTorch and FAISS must share one OpenMP. Run: sudo ln -sf {kept} {spare}") from error


# One progress bar for all long work.


def progress[Item](items: Iterable[Item], label: str) -> Iterable[Item]:
    """Shown on a terminal or in a live notebook once the work has taken a moment, and removed at the end."""
    in_notebook = "ipykernel.zmqshell" in sys.modules and HEADLESS not in os.environ
    if not (in_notebook or sys.stderr.isatty()):
        return items
    # tqdm's widget can outlive its work. A notebook shows stderr in red, and cannot move up a line for a nested bar.
    place = {"file": sys.stdout, "position": 0, "ncols": 90} if in_notebook else {}
    return tqdm(items, desc=label, delay=3, leave=False, **place)

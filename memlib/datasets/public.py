"""Public benchmarks: fetched once, checked by hash, and never part of the repository."""

import csv
import io
from pathlib import Path

import pandas as pd
import pooch
from pydantic import TypeAdapter, ValidationError

from memlib.memory import MemlibError
from memlib.paths import DATA, public_data_folder, user_path

_LISTED = csv.DictReader((DATA / "public_files.csv").read_text(encoding="utf-8").splitlines())
FILES = {row["name"]: (row["url"], row["sha256"]) for row in _LISTED}


def fetch(name: str) -> Path:
    """The file's path under MEMLIB_DATA. A missing or damaged copy is downloaded again."""
    url, sha256 = FILES[name]
    path = public_data_folder() / name
    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(pooch.retrieve(url, sha256, fname=path.name, path=path.parent))
    except (OSError, ValueError) as error:
        raise MemlibError(f"{path} is missing or damaged, and the download failed. Save {url} there.") from error


def is_public(path: str | Path) -> bool:
    """Whether it is one of the published files, byte for byte."""
    return pooch.file_hash(user_path(path)) in {sha256 for _, sha256 in FILES.values()}


def read_text(path: str | Path) -> str:
    try:
        return user_path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise MemlibError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise MemlibError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_table(path: str | Path, columns: dict[str, type], expected: str) -> pd.DataFrame:
    """These columns of a comma-separated file, with these types. Blank rows are left out."""
    try:
        table = pd.read_csv(io.StringIO(read_text(path)), usecols=list(columns), dtype=str, keep_default_na=False)
        table = table[list(columns)].map(str.strip)
        return table[table.ne("").any(axis="columns")].astype(columns)
    except ValueError as error:
        raise MemlibError(f"{path} is not {expected}'s comma-separated file: {error}.") from error


def parse_json[Shape](text: str, shape: type[Shape], source: str | Path, expected: str) -> Shape:
    """JSON of the given shape, or a message that names the first place where it is not."""
    try:
        return TypeAdapter(shape).validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        place = f" at {'/'.join(map(str, first['loc']))}" if first["loc"] else ""
        raise MemlibError(f"{source} is not {expected}: {first['msg']}{place}.") from error


def parse_json_lines[Shape](path: str | Path, shape: type[Shape], expected: str) -> list[Shape]:
    """One JSON value of the given shape on each line that is not blank."""
    if not (text := read_text(path)).strip():
        raise MemlibError(f"{path} is empty, and so not {expected}.")
    lines = enumerate(text.split("\n"), start=1)
    return [parse_json(line, shape, f"{path}, line {number},", expected) for number, line in lines if line.strip()]

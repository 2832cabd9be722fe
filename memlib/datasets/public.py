"""Public benchmarks: fetched once, checked by hash, and never part of the repository."""

from pathlib import Path
from typing import TypeVar

import pooch
from pydantic import TypeAdapter, ValidationError

from memlib.errors import MemlibError
from memlib.paths import public_data_folder

Shape = TypeVar("Shape")

GITHUB = "https://raw.githubusercontent.com"
MEMORYBANK = f"{GITHUB}/zhongwanjun/MemoryBank-SiliconFriend/cf61c4196e4cfdb0f2b7a0316249fa40312dc3a9/eval_data"
FILES = {
    "locomo/locomo10.json": (
        f"{GITHUB}/snap-research/LoCoMo/3eb6f2c585f5e1699204e3c3bdf7adc5c28cb376/data/locomo10.json",
        "79fa87e90f04081343b8c8debecb80a9a6842b76a7aa537dc9fdf651ea698ff4",
    ),
    "memorybank/memory_bank_en.json": (
        f"{MEMORYBANK}/en/memory_bank_en.json",
        "27c302202f9675d87dcaa73e3a42dc0fca8999dcff3c6e7882a787c8a08d9bc7",
    ),
    "memorybank/memory_bank_cn.json": (
        f"{MEMORYBANK}/cn/memory_bank_cn.json",
        "6098382314c7e5cf1d4564a3b587e9863b1e083f2ba56ce3fbbea68a1c91d287",
    ),
    "memorybank/probing_questions_en.jsonl": (
        f"{MEMORYBANK}/en/probing_questions_en.jsonl",
        "84538a41e5a9c8000850c19008a85445b01bf52c9960c9d735d21a4b73e5c648",
    ),
    "memorybank/probing_questions_cn.jsonl": (
        f"{MEMORYBANK}/cn/probing_questions_cn.jsonl",
        "10f26828cc14a98b6dca39223d7536b7b9af38f1fe68d7851070a64ec0339aa7",
    ),
    "counsel_chat/20200325_counsel_chat.csv": (
        f"{GITHUB}/nbertagnolli/counsel-chat/e202e19c5002482f4f6631af754c276dd9adf7f2/data/20200325_counsel_chat.csv",
        "c36fbce1c12271a17f3f355f6aaeb0b04987b217b53b600c5677985f15c9f1a8",
    ),
}


def fetch(name: str) -> Path:
    """The file's path under MEMLIB_DATA. A missing or damaged copy is downloaded again."""
    url, sha256 = FILES[name]
    path = public_data_folder() / name
    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(pooch.retrieve(url, sha256, fname=path.name, path=path.parent))
    except (OSError, ValueError) as error:
        raise MemlibError(f"{path} is missing or damaged, and the download failed. Save {url} there.") from error


def read_text(path: str | Path) -> str:
    try:
        return Path(path).expanduser().read_text(encoding="utf-8-sig")
    except OSError as error:
        raise MemlibError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise MemlibError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def parse_json(text: str, shape: type[Shape], source: str | Path, expected: str) -> Shape:
    """JSON of the given shape, or a message that names the first place where it is not."""
    try:
        return TypeAdapter(shape).validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        place = f" at {'/'.join(map(str, first['loc']))}" if first["loc"] else ""
        raise MemlibError(f"{source} is not {expected}: {first['msg']}{place}.") from error

"""Which models the workbook uses, on which device, and how weights get from disk to it."""

import functools
import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import RLock

lazy import huggingface_hub
lazy import torch
lazy import transformers
lazy from safetensors import SafetensorError, safe_open
lazy from safetensors.torch import save

from memlib.memory import MemlibError
from memlib.paths import replacing

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
READER_MODEL = "google/flan-t5-base"
SMALL_GPU_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
GPU_MODEL = "Qwen/Qwen2.5-7B-Instruct"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
FILTER_ENCODER = "FacebookAI/roberta-base"
ENCODERS = {
    "en": "sentence-transformers/all-MiniLM-L6-v2",
    "zh": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}

# While transformers or peft builds a model, it changes torch's defaults for every thread.
LOADING = RLock()
FETCHED: set[str] = set()  # the hub models that this process has loaded, for the notes beside recorded results


# The one setting that sizes a lesson, and the models that go with it.


@dataclass(frozen=True)
class Scale:
    name: str
    small_model: str
    chat_model: str
    reader_model: str
    frozen_model: str = SMALL_MODEL  # reads Pref-LSTM's soft tokens
    head_encoder: str = ENCODERS["en"]  # frozen under the paper's filter head
    filter_encoder: str = FILTER_ENCODER  # tuned, in our filter
    ranker_model: str = SMALL_MODEL  # ranks replies, in PRIME
    policy_model: str = SMALL_MODEL  # plays SaliMory's three roles

    @property
    def is_quick(self) -> bool:
        return self.name == "quick"


SCALES = {
    "quick": Scale("quick", SMALL_MODEL, CHAT_MODEL, READER_MODEL),
    "full": Scale("full", SMALL_MODEL, CHAT_MODEL, READER_MODEL),
    "small_gpu": Scale(
        "small_gpu",
        CHAT_MODEL,
        SMALL_GPU_MODEL,
        SMALL_GPU_MODEL,
        SMALL_GPU_MODEL,
        ranker_model=SMALL_GPU_MODEL,
        policy_model=SMALL_GPU_MODEL,
    ),
    "gpu": Scale(
        "gpu",
        CHAT_MODEL,
        GPU_MODEL,
        GPU_MODEL,
        "mistralai/Mistral-7B-Instruct-v0.2",
        "google/bert_uncased_L-8_H-512_A-8",
        ranker_model=GPU_MODEL,
        policy_model=GPU_MODEL,
    ),
}


def short_name(model: str) -> str:
    """For a plot's legend: a model's size, such as 360M, if its name gives it."""
    size = re.search(r"\d+(\.\d+)?[MB]\b", Path(model).name)
    return size[0] if size else Path(model).name


def scale_named(name: str) -> Scale:
    if name not in SCALES:
        raise MemlibError(f"Unknown scale {name!r}. Choose from {', '.join(SCALES)}.")
    return SCALES[name]


# Choosing a device and a dtype, and failing clearly when a model cannot be had.


def best_device() -> torch.device:
    """The one that MEMLIB_DEVICE names, or else CUDA if there is one. Apple's MPS is used only when asked for."""
    name = os.environ.get("MEMLIB_DEVICE") or ("cuda" if torch.cuda.is_available() else "cpu")
    kind = name.partition(":")[0]
    if not re.fullmatch(r"(cpu|cuda)(:\d+)?|mps", name) or not getattr(torch, kind).is_available():
        raise MemlibError(f"MEMLIB_DEVICE is {name!r}. Choose cpu, or cuda or mps if this machine has it.")
    return torch.device(kind, int(os.environ.get("LOCAL_RANK", 0))) if name == "cuda" else torch.device(name)


def best_dtype() -> torch.dtype:
    """bfloat16 where the processor has it: there it is about three times faster, and elsewhere far slower."""
    if os.environ.get("MEMLIB_FLOAT32", "").lower() not in ("", "0", "false", "no", "off"):
        return torch.float32
    match best_device().type:
        case "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        case "mps":
            native = torch.backends.mps.is_macos_or_newer(14, 0)
        case _:
            native = torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if native else torch.float32


def describe_hardware() -> str:
    match best_device().type:
        case "cuda":
            processor = torch.cuda.get_device_name(best_device())
        case "mps":
            processor = "Apple MPS"
        case _:
            name = torch.cpu.get_capabilities().get("cpu_name", "CPU")
            processor = f"{name}, {torch.get_num_threads()} of {os.cpu_count()} cores"
    return f"{processor}, {str(best_dtype()).removeprefix('torch.')}"


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch for this block, and then give the caller its own random numbers back."""
    device = best_device()
    others = [] if device.type == "cpu" else [device.index or 0]
    with torch.random.fork_rng(others, device_type=device.type if others else "cuda"):
        torch.manual_seed(seed)
        yield


def is_endpoint(name: object) -> bool:
    return str(name).startswith(("http://", "https://"))


def require_weights(name: str, needer: str = "This") -> None:
    if is_endpoint(name):
        raise MemlibError(
            f"{needer} needs a model's weights, and an endpoint gives only text. Name a hub model or folder."
        )


@contextmanager
def fetching(name: str) -> Iterator[None]:
    """Load a model without the libraries' bars and notices."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with explaining(name), LOADING:
        yield


@contextmanager
def explaining(name: str) -> Iterator[None]:
    """Turn a failure to load a model into one message."""
    require_weights(name)
    huggingface_hub.logging.set_verbosity_error()
    try:
        yield
        if not Path(name).exists():
            FETCHED.add(name)
    except (OSError, ValueError, SafetensorError) as error:
        raise MemlibError(
            f"Cannot load the model {name!r}. Check the name and the network, or give a folder that holds it. "
            f"If its download was damaged, delete it from the Hugging Face cache. "
            f"The cause: {str(error).partition(chr(10))[0]}"
        ) from error


# Small trained modules on disk: the trained weights and the constructor's settings, in one safetensors file.


def save_weights(module: torch.nn.Module, path: Path) -> Path:
    """The module keeps its constructor's arguments in `settings`. Frozen weights are left out."""
    trained = {name: weight.detach().cpu().half() for name, weight in module.named_parameters() if weight.requires_grad}
    with replacing(path) as file:
        file.write_bytes(save(trained, {"module": json.dumps([type(module).__name__, module.settings])}))
    return path


def load_weights[Module: torch.nn.Module](path: str | Path, *kinds: type[Module]) -> Module:
    """Build whichever of these classes the file holds. No code comes from the file."""
    wanted = {kind.__name__: kind for kind in kinds}
    try:
        with safe_open(path, "pt") as file, seeded(0):
            name, settings = json.loads(file.metadata()["module"])
            module = wanted[name](**settings)
            trained = {
                name: file.get_tensor(name) for name, weight in module.named_parameters() if weight.requires_grad
            }
        module.load_state_dict(trained, strict=False)
    except (OSError, SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise MemlibError(f"{path} does not hold a saved {' or '.join(wanted)}: {error!r}.") from error
    return module.eval()


def fingerprint(source: str | Path) -> str:
    """A hash of a file, or of a folder's name and its safetensors files. Of a hub model, only the name counts."""
    if Path(source).is_file():
        return _digest(Path(source), Path(source).stat().st_mtime_ns)[:16]
    digests = [_digest(file, file.stat().st_mtime_ns) for file in sorted(Path(source).glob("*.safetensors"))]
    return hashlib.sha256(repr((source, digests)).encode()).hexdigest()[:16]


def weights_key(source: str | Path) -> str:
    """For a cache of what these weights compute, which also depends on their precision."""
    return f"{fingerprint(source)}-{str(best_dtype()).removeprefix('torch.')}"


@functools.cache
def _digest(path: Path, modified: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

"""Choosing a device and a dtype, and failing clearly when a model cannot be had."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock

import huggingface_hub
import torch
import transformers
from safetensors import SafetensorError

from memlib.errors import MemlibError

# While transformers or peft builds a model, it changes torch's defaults for every thread.
LOADING = RLock()


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    return torch.device("cpu")


def best_dtype() -> torch.dtype:
    """bfloat16 where the processor has it: there it is about three times faster, and elsewhere far slower."""
    if os.environ.get("MEMLIB_FLOAT32"):
        return torch.float32
    if torch.cuda.is_available():
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if native else torch.float32


def describe_hardware() -> str:
    if torch.cuda.is_available():
        processor = torch.cuda.get_device_name()
    else:
        name = torch.cpu.get_capabilities().get("cpu_name", "CPU")
        processor = f"{name}, {torch.get_num_threads()} of {os.cpu_count()} cores"
    return f"{processor}, {str(best_dtype()).removeprefix('torch.')}"


def is_endpoint(name: object) -> bool:
    return str(name).startswith(("http://", "https://"))


def require_weights(name: str, needer: str = "This") -> None:
    if is_endpoint(name):
        raise MemlibError(
            f"{needer} needs a model's weights, and an endpoint gives only text. Name a hub model or folder."
        )


@contextmanager
def fetching(name: str) -> Iterator[None]:
    """Load a model without the libraries' bars and notices, and turn a failure into one message."""
    require_weights(name)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    huggingface_hub.logging.set_verbosity_error()
    try:
        with LOADING:
            yield
    except (OSError, ValueError, SafetensorError) as error:
        raise MemlibError(
            f"Cannot load the model {name!r}. Check the name and the network, or give a folder that holds it. "
            f"If its download was damaged, delete it from the Hugging Face cache. "
            f"The cause: {str(error).partition(chr(10))[0]}"
        ) from error

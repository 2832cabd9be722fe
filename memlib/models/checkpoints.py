"""Small trained modules on disk: the trained weights and the constructor's settings, in one safetensors file."""

import functools
import hashlib
import json
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from memlib.errors import MemlibError
from memlib.paths import replacing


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
        with safe_open(path, "pt") as file, torch.random.fork_rng([]):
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


@functools.cache
def _digest(path: Path, modified: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

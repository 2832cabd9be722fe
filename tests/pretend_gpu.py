"""A GPU made of bookkeeping: tensors stay in RAM with real values, and mixing them fails where CUDA would."""

import os
import sys
import threading

import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from memlib.methods.hybrid import reranking
from memlib.models import encoder

GPU = torch.device("cpu", 1)
# CUDA takes indices and the source of a copy from the processor.
FROM_ANYWHERE = {"__getitem__", "__setitem__", "copy_", "new_tensor"}
NO_ARITHMETIC = {"to", "type_as", "__set__", "_has_compatible_shallow_copy_type", "expand_as", "view_as"}


def is_on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "is_on_gpu", False)


def destination(name, args, kwargs):
    """True for the GPU, False for the processor, and None if the call names no device."""
    for one in (kwargs.get("device"), *args[1:] * (name in ("to", "type_as")), *["cpu"] * (name == "cpu")):
        if isinstance(one, Tensor):
            return is_on_gpu(one)
        if isinstance(one, str | torch.device):
            return torch.device(one) == GPU
    return None


class PretendGPU(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.__name__
        if name == "__get__" and func != Tensor.grad.__get__:
            return GPU if func == Tensor.device.__get__ and is_on_gpu(args[0]) else func(*args)
        given = [one for one in tree_leaves((args, kwargs)) if isinstance(one, Tensor)]
        places = [is_on_gpu(one) for one in given]
        goes = destination(name, args, kwargs)
        if any(places) and name not in NO_ARITHMETIC:
            if name in ("numpy", "__array__") and "safetensors" not in sys._getframe(1).f_code.co_filename:
                raise TypeError("A tensor on the GPU must go through .cpu() on its way to NumPy.")
            is_left_behind = any(one.dim() and not there for one, there in zip(given, places, strict=True))
            if is_left_behind and not (name == "copy_" or (name in FROM_ANYWHERE and places[0])):
                raise RuntimeError(f"{name} was given tensors on two devices.")
        result = func(*args, **kwargs)
        if goes is not None and given and goes != places[0]:
            result = result.clone()
        if (any(places) and name != "copy_") if goes is None else goes:
            for one in (one for one in tree_leaves(result) if isinstance(one, Tensor)):
                one.untyped_storage().is_on_gpu = True
        return result


def use_any_gpu():
    """For the rest of this process: CUDA if there is one, and otherwise the pretended GPU, in every thread."""
    if torch.cuda.is_available():
        return
    os.environ["MEMLIB_DEVICE"], run = str(GPU), threading.Thread.run

    def run_on_gpu(thread):
        with PretendGPU():
            run(thread)

    threading.Thread.run = run_on_gpu
    # sentence-transformers moves its own tensors, and sees through the pretence.
    encoder.SentenceTransformer = lambda name, device, **more: SentenceTransformer(name, device="cpu", **more)
    reranking.CrossEncoder = lambda name, device, **more: CrossEncoder(name, device="cpu", **more)
    PretendGPU().__enter__()

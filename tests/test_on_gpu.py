"""On CUDA if there is one. Otherwise on a pretended GPU, which catches a tensor that is left on the wrong device."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from pretend_gpu import GPU, PretendGPU


def python(*arguments):
    ran = subprocess.run([sys.executable, *arguments], cwd=Path(__file__).parent, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr[-5000:]
    return ran.stdout


def test_the_pretended_gpu_refuses_what_cuda_refuses():
    with PretendGPU():
        here, there = torch.ones(3), torch.nn.Linear(3, 3).to(GPU)(torch.ones(3, device=GPU)).detach()
        assert (there.cpu() + here).numpy().shape == (here.to(there) + there[here > 0] * here.sum()).shape
        for mistake in (lambda: there + 1.5 * here, lambda: here[there > 0], there.numpy):
            with pytest.raises((RuntimeError, TypeError), match="devices|GPU"):
                mistake()


def test_every_trainer_learns():
    code = "import pretend_gpu, memlib.cli; pretend_gpu.use_any_gpu(); memlib.cli.main(['check'])"
    assert python("-c", code).count("ok  ") == 16


@pytest.mark.parametrize("scale", ["small_gpu", "gpu"])
def test_every_lesson_runs(scale):
    assert len(python("rehearse.py", scale).splitlines()) == 18

"""Every trainer: on the best device, in two processes, and with its layers recomputed."""

import json
import os
import socket
import subprocess
import sys

import pytest
import torch

from memlib.check import Trainers
from memlib.cli import main

# Each process would draw its own dropout masks.
WITHOUT_DROPOUT = """
import torch
torch.nn.Dropout.__init__ = lambda self, p=0, inplace=False, init=torch.nn.Dropout.__init__: init(self, 0.0)
from memlib.cli import main
from memlib.models import training
training.RECOMPUTING_DEVICES = {devices}
main(["check", "--json"])
"""


def checked(folder, *launcher, recomputing=()):
    (folder / "check.py").write_text(WITHOUT_DROPOUT.format(devices=recomputing))
    settings = {"MEMLIB_FLOAT32": "1", "CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    ran = subprocess.run(
        [sys.executable, *launcher, folder / "check.py"], env=os.environ | settings, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr[-3000:]
    return json.loads(ran.stdout.splitlines()[-1])


def test_a_trainer_that_crashes_is_named_and_the_rest_still_run(monkeypatch, capsys):
    monkeypatch.setattr(Trainers, "__iter__", lambda self: iter([("Broken", len), ("Next", self._reply_adapter)]))
    with pytest.raises(SystemExit, match="Broken .TypeError"):
        main(["check"])
    assert "ok      Next" in capsys.readouterr().out


def test_a_trainer_that_learns_nothing_is_named(monkeypatch):
    monkeypatch.setattr(torch.optim.AdamW, "step", lambda *_, **__: None)
    monkeypatch.setattr(Trainers, "__iter__", lambda self: iter([("Idle", self._reply_adapter)]))
    with pytest.raises(SystemExit, match="Idle .the saved adapter does not help"):
        main(["check"])


def test_two_processes_that_recompute_their_layers_match_one_that_does_not(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = f"-m accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_port {port}"
    one, two = checked(tmp_path), checked(tmp_path, *launch.split(), recomputing=("cpu",))
    assert two["hardware"].endswith("processes: 2") and len(one["losses"]) == 16
    for name, losses in one["losses"].items():
        assert two["losses"][name] == pytest.approx(losses, abs=1e-4), name

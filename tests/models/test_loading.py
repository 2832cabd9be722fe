import shutil

import huggingface_hub
import pytest
import torch

from memlib import MemlibError
from memlib.models.encoder import Encoder
from memlib.models.language import LanguageModel, load_network
from memlib.models.loading import best_device, best_dtype, describe_hardware


def reply_from(name):
    return LanguageModel(name).generate(["Hi"], 1)


@pytest.fixture(autouse=True)
def offline(tiny_causal, monkeypatch):
    """Takes the tiny model first, since building it may need the hub."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


@pytest.mark.parametrize("load", [reply_from, load_network, Encoder])
@pytest.mark.parametrize("name", ["memlib-tests/not-cached", "{folder}", "{folder}/missing"])
def test_a_model_that_cannot_be_had_gives_one_line_with_its_name_and_a_remedy(load, name, tmp_path):
    name = name.format(folder=tmp_path)
    with pytest.raises(MemlibError, match="give a folder") as caught:
        load(name)
    assert name in str(caught.value) and "\n" not in str(caught.value)


@pytest.mark.parametrize("file", ["model.safetensors", "config.json", "tokenizer.json"])
def test_a_file_cut_in_half_gives_the_same_message(file, tiny_causal, tmp_path):
    folder = shutil.copytree(tiny_causal, tmp_path / "damaged")
    whole = (folder / file).read_bytes()
    (folder / file).write_bytes(whole[: len(whole) // 2])
    with pytest.raises(MemlibError, match="Cannot load the model .*damaged.*delete it"):
        reply_from(folder)


def test_training_gets_its_own_copy_of_the_shared_weights(tiny_causal):
    fresh = load_network(tiny_causal)
    assert LanguageModel(tiny_causal).network is LanguageModel(tiny_causal).network is not fresh
    assert (fresh.dtype, fresh.device, fresh.training) == (
        best_dtype(),
        torch.empty(0, device=best_device()).device,
        False,
    )
    assert describe_hardware().endswith(str(fresh.dtype).removeprefix("torch."))


@pytest.mark.parametrize(("setting", "dtype"), [("1", torch.float32), ("0", torch.bfloat16), ("", torch.bfloat16)])
def test_float32_is_forced_only_when_switched_on(monkeypatch, setting, dtype):
    monkeypatch.setenv("MEMLIB_DEVICE", "cpu")
    monkeypatch.setenv("MEMLIB_FLOAT32", setting)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    assert best_dtype() == dtype


def test_mps_is_used_only_when_asked_for_and_there(monkeypatch):
    monkeypatch.delenv("MEMLIB_DEVICE", raising=False)
    monkeypatch.setattr(torch.mps, "is_available", lambda: True)
    assert best_device().type != "mps"
    monkeypatch.setenv("MEMLIB_DEVICE", "mps")
    assert best_device().type == "mps"
    monkeypatch.setattr(torch.mps, "is_available", lambda: False)
    with pytest.raises(MemlibError, match="MEMLIB_DEVICE is 'mps'"):
        best_device()

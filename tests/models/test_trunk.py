import pytest
import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict

from memlib import MemlibError
from memlib.models import language, prefix_tree
from memlib.models.adapters import PROJECTIONS
from memlib.models.language import load_network
from memlib.models.trunk import RANK, Trunk, _frozen

ARROW = 77
CASES = [([5, 6, 7], [ARROW, 9, 10]), ([5, 6, 7], [ARROW, 11]), ([5, 6, 8, 9], [ARROW]), ([5, 6, 7, ARROW], [ARROW, 4])]


@pytest.fixture
def trunk(tiny_causal, monkeypatch):
    monkeypatch.setattr(language, "best_dtype", lambda: torch.float32)
    _frozen.cache_clear()
    yield Trunk(tiny_causal)
    _frozen.cache_clear()


def tuned(trunk):
    top = trunk.top()
    torch.manual_seed(0)
    for name, weight in top.named_parameters():
        if "lora_B" in name:
            weight.data.normal_(0, 0.1)
    return top


def activated_lora(name, top):
    """peft's own adapter that switches on at a token, on the whole model."""
    settings = {"target_modules": PROJECTIONS, "layers_to_transform": [1], "alora_invocation_tokens": [ARROW]}
    whole = get_peft_model(load_network(name), LoraConfig("CAUSAL_LM", r=RANK, lora_alpha=2 * RANK, **settings))
    set_peft_model_state_dict(whole, get_peft_model_state_dict(top))
    return whole


@pytest.mark.parametrize("pass_product", [1, 10**6])
def test_states_and_gradients_match_pefts_activated_lora(trunk, tiny_causal, pass_product, monkeypatch):
    monkeypatch.setattr(prefix_tree, "PASS_PRODUCT", pass_product)
    top, nodes = tuned(trunk), [trunk.tree.node(*case) for case in CASES]
    whole, readings = activated_lora(tiny_causal, top), trunk.readings(top)
    logits = torch.stack([whole(input_ids=torch.tensor([prompt + reply])).logits[0, -1] for prompt, reply in CASES])
    readings([trunk.tree.node([5, 6, 7], [ARROW])])  # a part of the tree is read beforehand
    ours = readings.afresh(top, nodes) @ trunk.head.T
    assert torch.allclose(ours, logits, atol=1e-4) and torch.allclose(readings(nodes) @ trunk.head.T, logits, atol=1e-4)
    assert not torch.allclose(trunk.readings(trunk.top())(nodes) @ trunk.head.T, logits, atol=1e-2)

    (ours[:, 3].sum() + logits[:, 3].sum()).backward()
    mine, theirs = ([weight.grad for weight in one.parameters() if weight.requires_grad] for one in (top, whole))
    assert len(mine) == 14 and all(torch.allclose(a, b, atol=1e-4) for a, b in zip(mine, theirs, strict=True))


def test_the_frozen_layers_read_each_token_once_for_all_tops(trunk):
    read = []
    hook = trunk._decoder.layers[0].register_forward_pre_hook(lambda _, inputs: read.append(inputs[0].shape[1]))
    nodes = [trunk.tree.node(*case) for case in CASES]
    for top in (tuned(trunk), trunk.top()):
        trunk.readings(top)(nodes)
        trunk.readings(top).afresh(top, nodes)
    hook.remove()
    assert sum(read) == len(trunk.tree.tokens) == 13


def test_an_encoder_decoder_is_refused(tiny_seq2seq):
    with pytest.raises(MemlibError, match="t5 model"):
        Trunk(tiny_seq2seq)

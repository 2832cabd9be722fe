from types import SimpleNamespace

import pytest
import torch
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from memlib.models.cpu import STRIP, attend


@pytest.mark.parametrize("new_tokens", [1, 7])
@pytest.mark.parametrize(("key_heads", "biased"), [(2, False), (6, True)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.06)])
def test_values_and_gradients_match_the_fused_kernel(new_tokens, key_heads, biased, dtype, tolerance):
    torch.manual_seed(0)
    query = torch.randn(3, 6, new_tokens, 8, dtype=dtype, requires_grad=True)
    key, value = torch.randn(2, 3, key_heads, 7, 8, dtype=dtype)
    mask = torch.rand(3, 1, new_tokens, 7) > 0.4
    mask[..., 0] = True
    options = {"scaling": 0.3, "position_bias": torch.randn(1, 6, new_tokens, 7, dtype=dtype) if biased else None}
    module = SimpleNamespace(num_key_value_groups=6 // key_heads, is_causal=False)
    ours, theirs = (way(module, query, key, value, mask, **options)[0] for way in (attend, sdpa_attention_forward))
    assert torch.allclose(ours, theirs, atol=tolerance)
    gradients = [torch.autograd.grad(output.sum(), query)[0] for output in (ours, theirs)]
    assert torch.allclose(*gradients, atol=tolerance)


@pytest.mark.parametrize("tokens", [2, STRIP, 2 * STRIP + 5])
@pytest.mark.parametrize("is_causal", [True, False])
def test_a_whole_prompt_matches_the_fused_kernel(tokens, is_causal):
    torch.manual_seed(0)
    query = torch.randn(2, 6, tokens, 8, dtype=torch.bfloat16)
    key, value = torch.randn(2, 2, 2, tokens, 8, dtype=torch.bfloat16)
    module = SimpleNamespace(num_key_value_groups=3, is_causal=is_causal)
    ours, theirs = (way(module, query, key, value, None, scaling=0.3)[0] for way in (attend, sdpa_attention_forward))
    assert torch.allclose(ours, theirs, atol=0.06)


def test_the_rest_of_a_prompt_matches_the_fused_kernel():
    torch.manual_seed(0)
    past, tokens = 20, STRIP + 9
    query = torch.randn(1, 6, tokens, 8, dtype=torch.bfloat16)
    key, value = torch.randn(2, 1, 2, past + tokens, 8, dtype=torch.bfloat16)
    mask = torch.ones(1, 1, tokens, past + tokens, dtype=torch.bool).tril(past)
    module = SimpleNamespace(num_key_value_groups=3, is_causal=True)
    ours, theirs = (way(module, query, key, value, mask, scaling=0.3)[0] for way in (attend, sdpa_attention_forward))
    assert torch.allclose(ours, theirs, atol=0.06)

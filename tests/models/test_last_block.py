import pytest
import torch

from memlib import MemlibError
from memlib.models import language
from memlib.models.adapters import Example, merged, reply_surprise, tune_adapter
from memlib.models.branches import Branch, read_branches
from memlib.models.language import LanguageModel
from memlib.models.last_block import LastBlock, next_token_loss, passes_of, text_states, tune_on_text
from memlib.models.replies import Prompt
from memlib.models.training import Schedule

EXAMPLES = [Example(Prompt(f"Say {word}", opening="It is"), f" {word} and more") for word in ("tea", "a long walk")]


@pytest.fixture
def model(tiny_causal, monkeypatch):
    """In float32, where two ways to compute one thing agree closely."""
    monkeypatch.setattr(language, "best_dtype", lambda: torch.float32)
    monkeypatch.setattr(language, "_loaded", {})
    return LanguageModel(tiny_causal)


def mean_surprise(model, adapter=None):
    scored = reply_surprise(model, EXAMPLES, adapter)
    return scored["nats"].sum() / scored["tokens"].sum()


def test_a_branch_reads_as_if_it_were_alone_after_its_ancestors(model):
    decoder = model.network.get_decoder()
    branches = [Branch([5, 6, 7]), Branch([8, 9], 0), Branch([10], 0), Branch([11, 12], 1)]
    states = read_branches(decoder, branches)
    for read, alone in ((states[2], [5, 6, 7, 10]), (states[3], [5, 6, 7, 8, 9, 11, 12])):
        assert torch.allclose(read, decoder(torch.tensor([alone])).last_hidden_state[0, -len(read) :], atol=1e-4)


def test_a_prompt_longer_than_the_model_reads_is_refused(model, monkeypatch):
    monkeypatch.setattr(model.network.config, "max_position_embeddings", 4)
    with pytest.raises(MemlibError, match="5 tokens"):
        read_branches(model.network.get_decoder(), [Branch([5, 6, 7]), Branch([8, 9], 0)])


def test_passes_keep_the_order_and_take_any_length():
    assert passes_of([300, 100, 1, 900, 5]) == [[0, 1], [2], [3], [4]]


def test_an_adapter_trained_on_the_block_alone_does_the_same_in_the_whole_model(model, tmp_path):
    before = mean_surprise(model)
    tune_on_text(model, EXAMPLES, tmp_path, Schedule(30, 1e-2))
    after, head = mean_surprise(model, tmp_path), model.network.get_output_embeddings()
    assert after < before - 0.5
    # The whole model has just used the adapter, and a block copied from it now must not.
    block, texts = LastBlock(model), text_states(model, EXAMPLES)
    assert next_token_loss(block.with_adapter(tmp_path), texts, head).item() == pytest.approx(after, abs=1e-3)
    assert next_token_loss(block, texts, head).item() == pytest.approx(before, abs=1e-3)


def test_a_merged_model_is_the_model_with_its_adapter(model, tmp_path):
    tune_adapter(model, EXAMPLES, tmp_path, Schedule(10, 1e-2))
    assert mean_surprise(merged(model, tmp_path)) == pytest.approx(mean_surprise(model, tmp_path), abs=0.02)
    assert mean_surprise(merged(model, tmp_path)) < mean_surprise(model) - 0.5


def test_another_architecture_is_refused(tiny_seq2seq):
    with pytest.raises(MemlibError, match="t5 model"):
        LastBlock(LanguageModel(tiny_seq2seq))


def test_samples_follow_their_seed(model):
    first, again, other = (model.generate(["Hello"], 8, seed=seed)[0].text for seed in (1, 1, 2))
    assert first == again != other


def test_prompts_that_share_their_start_get_the_replies_that_they_get_alone(model):
    prompts = [Prompt(f"{'The same long story. ' * 12}{end}") for end in ("Why?", "And what came of it in the end?")]
    together = [reply.text for reply in model.generate(prompts, 8)]
    assert together == [model.generate([prompt], 8)[0].text for prompt in prompts] and together[0] != together[1]

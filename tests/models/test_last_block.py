import pytest

from memlib import MemlibError
from memlib.models.adapters import (
    Example,
    LastBlock,
    merged,
    next_token_loss,
    reply_nll,
    text_states,
    tune_adapter,
    tune_on_text,
)
from memlib.models.language import LanguageModel, Prompt
from memlib.models.training import Schedule

EXAMPLES = [Example(Prompt(f"Say {word}", opening="It is"), f" {word} and more") for word in ("tea", "a long walk")]


@pytest.fixture
def model(tiny_causal, monkeypatch):
    """In float32, where two ways to compute one thing agree closely."""
    monkeypatch.setenv("MEMLIB_FLOAT32", "1")
    return LanguageModel(tiny_causal)


def nats_a_token(model, adapter=None):
    scored = reply_nll(model, EXAMPLES, adapter)
    return scored["nats"].sum() / scored["tokens"].sum()


def test_an_adapter_trained_on_the_block_alone_does_the_same_in_the_whole_model(model, tmp_path):
    before = nats_a_token(model)
    tune_on_text(model, EXAMPLES, tmp_path, Schedule(30, 1e-2))
    after, head = nats_a_token(model, tmp_path), model.network.get_output_embeddings()
    assert after < before - 0.5
    # The whole model has just used the adapter, and a block copied from it now must not.
    block, texts = LastBlock(model), text_states(model, EXAMPLES)
    assert next_token_loss(block.with_adapter(tmp_path), texts, head).item() == pytest.approx(after, abs=1e-3)
    assert next_token_loss(block, texts, head).item() == pytest.approx(before, abs=1e-3)


def test_a_merged_model_is_the_model_with_its_adapter(model, tmp_path):
    tune_adapter(model, EXAMPLES, tmp_path, Schedule(10, 1e-2))
    assert nats_a_token(merged(model, tmp_path)) == pytest.approx(nats_a_token(model, tmp_path), abs=0.02)
    assert nats_a_token(merged(model, tmp_path)) < nats_a_token(model) - 0.5


def test_another_architecture_is_refused(tiny_seq2seq):
    with pytest.raises(MemlibError, match="t5 model"):
        LastBlock(LanguageModel(tiny_seq2seq))


def test_samples_follow_their_seed(model):
    first, again, other = (model.generate(["Hello"], 8, seed=seed)[0].text for seed in (1, 1, 2))
    assert first == again != other

import pytest
import torch

from memlib import MemlibError
from memlib.models.adapters import (
    REPLY_TOKENS,
    Example,
    LastBlock,
    batches_of,
    merged,
    next_token_loss,
    perplexity,
    reply_loss,
    reply_nll,
    text_states,
    tune_adapter,
    tune_on_text,
    with_lora,
)
from memlib.models.language import LanguageModel, Prompt, load_network
from memlib.models.training import Schedule

EXAMPLES = [Example(Prompt("I feel low."), "That sounds hard."), Example(Prompt("Hi"), "Hello there, how are you?")]


def test_the_loss_is_transformers_own_with_prompts_and_padding_masked(tiny_causal):
    network = load_network(tiny_causal).float()
    batch = [([5, 6, 7, 8, 9, 10], [11, 2]), ([5], [12, 13, 14, 2])]
    total = sum(
        network(torch.tensor([prompt + reply]), labels=torch.tensor([[-100] * len(prompt) + reply])).loss * len(reply)
        for prompt, reply in batch
    )
    assert reply_loss(network, batch).item() == pytest.approx(total.item() / 6, abs=1e-4)


def test_only_a_whole_reply_ends_with_the_end_token(tiny_causal):
    model = LanguageModel(tiny_causal)
    [[(_, whole), (_, cut)]] = batches_of(model, [EXAMPLES[0], Example(Prompt("Hi"), "word " * 400)])
    assert whole[-1] == model.tokenizer.eos_token_id != cut[-1] and len(cut) == REPLY_TOKENS


def test_a_saved_adapter_lowers_perplexity_and_leaves_the_base_model_alone(tiny_causal, tmp_path):
    model = LanguageModel(tiny_causal)
    before = perplexity(reply_nll(model, EXAMPLES))
    tune_adapter(model, EXAMPLES, tmp_path, Schedule(20, 0.01))
    assert perplexity(reply_nll(model, EXAMPLES, tmp_path)) < 0.8 * before
    assert perplexity(reply_nll(model, EXAMPLES)) == before
    assert {file.name for file in tmp_path.iterdir()} == {"adapter_config.json", "adapter_model.safetensors"}


def test_only_rank_16_matrices_of_the_upper_half_train(tiny_causal):
    trained = {name: weight for name, weight in with_lora(tiny_causal).named_parameters() if weight.requires_grad}
    assert len(trained) == 14 and all(".1." in name and 16 in weight.shape for name, weight in trained.items())


def test_an_encoder_decoder_is_refused(tiny_seq2seq):
    with pytest.raises(MemlibError, match="causal"):
        with_lora(tiny_seq2seq)


TEXTS = [Example(Prompt(f"Say {word}", opening="It is"), f" {word} and more") for word in ("tea", "a long walk")]


@pytest.fixture
def model(tiny_causal, monkeypatch):
    """In float32, where two ways to compute one thing agree closely."""
    monkeypatch.setenv("MEMLIB_FLOAT32", "1")
    return LanguageModel(tiny_causal)


def nats_a_token(model, adapter=None):
    scored = reply_nll(model, TEXTS, adapter)
    return scored["nats"].sum() / scored["tokens"].sum()


def test_an_adapter_trained_on_the_block_alone_does_the_same_in_the_whole_model(model, tmp_path):
    before = nats_a_token(model)
    tune_on_text(model, TEXTS, tmp_path, Schedule(30, 1e-2))
    after, head = nats_a_token(model, tmp_path), model.network.get_output_embeddings()
    assert after < before - 0.5
    # The whole model has just used the adapter, and a block copied from it now must not.
    block, texts = LastBlock(model), text_states(model, TEXTS)
    assert next_token_loss(block.with_adapter(tmp_path), texts, head).item() == pytest.approx(after, abs=1e-3)
    assert next_token_loss(block, texts, head).item() == pytest.approx(before, abs=1e-3)


def test_a_merged_model_is_the_model_with_its_adapter(model, tmp_path):
    tune_adapter(model, TEXTS, tmp_path, Schedule(10, 1e-2))
    assert nats_a_token(merged(model, tmp_path)) == pytest.approx(nats_a_token(model, tmp_path), abs=0.02)
    assert nats_a_token(merged(model, tmp_path)) < nats_a_token(model) - 0.5


def test_another_architecture_is_refused(tiny_seq2seq):
    with pytest.raises(MemlibError, match="t5 model"):
        LastBlock(LanguageModel(tiny_seq2seq))


def test_samples_follow_their_seed(model):
    first, again, other = (model.generate(["Hello"], 8, seed=seed)[0].text for seed in (1, 1, 2))
    assert first == again != other

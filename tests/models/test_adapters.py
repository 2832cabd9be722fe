import pytest
import torch

from memlib import MemlibError
from memlib.models.adapters import (
    REPLY_TOKENS,
    Example,
    batches_of,
    perplexity,
    reply_loss,
    reply_nll,
    tune_adapter,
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

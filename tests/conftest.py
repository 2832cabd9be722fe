"""Tiny random models with real tokenizers, and a cache folder of its own for every test."""

import math

import pytest
import torch

from memlib.check import save_random_model
from memlib.models.loading import READER_MODEL, SMALL_MODEL


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("MEMLIB_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(autouse=True)
def repeatable(monkeypatch):
    """The same random numbers in any order of tests, and the same threads: their number can change a sum's last bit."""
    torch.manual_seed(0)
    monkeypatch.setattr("memlib.models.cpu.free_cores", lambda: math.inf)


@pytest.fixture(scope="session")
def tiny_causal(tmp_path_factory):
    """The folder of a two-layer Llama with SmolLM2's tokenizer and chat template."""
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

    tokenizer = AutoTokenizer.from_pretrained(SMALL_MODEL)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=8192,
        tie_word_embeddings=True,
        initializer_range=0.2,  # with the usual 0.02, every reply repeats the prompt's last token
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    return save_random_model(LlamaForCausalLM, config, tokenizer, tmp_path_factory.mktemp("tiny_causal"))


@pytest.fixture(scope="session")
def tiny_seq2seq(tmp_path_factory):
    """The folder of a two-layer T5 with flan-t5's tokenizer."""
    from transformers import AutoTokenizer, T5Config, T5ForConditionalGeneration

    tokenizer = AutoTokenizer.from_pretrained(READER_MODEL)
    config = T5Config(
        vocab_size=len(tokenizer),
        d_model=32,
        d_kv=8,
        d_ff=64,
        num_layers=2,
        num_heads=4,
        feed_forward_proj="gated-gelu",
        initializer_factor=2.0,  # as above: the reply must depend on the prompt
        decoder_start_token_id=tokenizer.pad_token_id,
    )
    return save_random_model(T5ForConditionalGeneration, config, tokenizer, tmp_path_factory.mktemp("tiny_seq2seq"))

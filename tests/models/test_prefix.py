"""Every use of a model, on a tiny random one of each family, against plain transformers and peft."""

from dataclasses import replace

import pytest
import torch
from fakes import day, said
from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from memlib import MemlibError, SaliMory
from memlib.check import save_random_model
from memlib.methods.preflstm.controller import Vocabulary, logits_after
from memlib.methods.salimory import Policy
from memlib.models import prefix
from memlib.models.adapters import (
    RANK,
    BelowLastBlock,
    Example,
    LastBlock,
    Trunk,
    batches_of,
    next_token_loss,
    reply_loss,
    reply_nll,
    text_states,
    tune_adapter,
    tune_on_text,
)
from memlib.models.language import SHARING_FAMILIES, LanguageModel, Prompt
from memlib.models.loading import best_device
from memlib.models.training import Schedule

SIZE = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZE |= {"num_key_value_heads": 2, "initializer_range": 0.2, "pad_token_id": 2, "bos_token_id": 1, "eos_token_id": 2}
# A window shorter than the prompts, in some layers or in all.
WINDOWS = {"sliding_window": 3, "head_dim": 8, "layer_types": ["full_attention", "sliding_attention"]}
FAMILIES = {family: {} for family in (*SHARING_FAMILIES, "olmo2", "gpt_neox")}
FAMILIES |= {
    "mistral": {"sliding_window": 3},
    "gemma3_text": WINDOWS,
    "gemma2": WINDOWS | {"final_logit_softcapping": None},
}
PROMPTS = [Prompt("Hi"), Prompt("Where do I live these days, and since when?", "Be brief.", "You")]
EXAMPLES = [Example(PROMPTS[0], "Hello there"), Example(PROMPTS[1], " live in a small town")]
ARROW = 77
CASES = [([5, 6, 7], [ARROW, 9, 10]), ([5, 6, 7], [ARROW, 11]), ([5, 6, 8, 9], [ARROW]), ([5, 6, 7, ARROW], [ARROW, 4])]


@pytest.fixture(autouse=True)
def exact_arithmetic(monkeypatch):
    monkeypatch.setenv("MEMLIB_FLOAT32", "1")


def random_model(family, tokenizer, folder, **settings):
    config = AutoConfig.for_model(family, vocab_size=len(tokenizer), **SIZE | settings)
    return LanguageModel(save_random_model(AutoModelForCausalLM.from_config, config, tokenizer, folder))


@pytest.fixture(scope="module")
def tokenizer(tiny_causal):
    return AutoTokenizer.from_pretrained(tiny_causal)


@pytest.fixture(scope="module", params=FAMILIES)
def model(request, tokenizer, tmp_path_factory):
    return random_model(request.param, tokenizer, tmp_path_factory.mktemp("family"), **FAMILIES[request.param])


def plain(model, adapter=None):
    network = AutoModelForCausalLM.from_pretrained(model.name).to(best_device())
    return (PeftModel.from_pretrained(network, adapter) if adapter else network).eval()


def row(ids):
    return torch.tensor([ids], device=best_device())


def plain_score(network, prompt, reply):
    logits = network(row(prompt + reply)).logits[0, len(prompt) - 1 : -1]
    return logits.log_softmax(1)[range(len(reply)), reply].sum().item()


def plain_nll(model, adapter=None):
    network, pairs = (
        plain(model, adapter),
        [(model.prompt_ids(one.prompt), model.text_ids(one.reply)) for one in EXAMPLES],
    )
    return -sum(plain_score(network, *pair) for pair in pairs) / sum(len(reply) for _, reply in pairs)


def test_chat_and_scoring(model):
    network, expected = plain(model), []
    for prompt in PROMPTS:
        ids = model.prompt_ids(prompt)
        written = network.generate(row(ids), max_new_tokens=6, do_sample=False)[0, len(ids) :]
        expected.append((prompt.opening + model.tokenizer.decode(written, skip_special_tokens=True)).strip())
    assert [reply.text for reply in model.generate(PROMPTS, 6)] == expected
    assert "".join(model.stream(PROMPTS[1], 6)).strip() == expected[1]
    candidates = ["Graz", "a small town near Porto", "tea"]
    scores = [plain_score(network, ids, model.text_ids(one)) for one in candidates]
    assert model.score(PROMPTS[1], candidates) == pytest.approx(scores, abs=1e-3)


def test_lora(model, tmp_path):
    network, [batch] = plain(model), batches_of(model, EXAMPLES)
    alone = -sum(plain_score(network, *pair) for pair in batch) / sum(len(reply) for _, reply in batch)
    assert reply_loss(model.network, batch).item() == pytest.approx(alone, abs=1e-3)
    tune_adapter(model, EXAMPLES, tmp_path, Schedule(6, 1e-2))
    scored = reply_nll(model, EXAMPLES, tmp_path)
    assert scored["nats"].sum() / scored["tokens"].sum() == pytest.approx(plain_nll(model, tmp_path), abs=1e-3)
    assert plain_nll(model, tmp_path) < plain_nll(model)


def test_soft_prompts(model):
    words, ids, reply = model.text_ids("They love jazz."), model.prompt_ids(PROMPTS[0]), model.text_ids("Try jazz")
    soft, expected = Vocabulary(model).table[words], plain_score(plain(model), words + ids, reply)
    assert model.score(replace(PROMPTS[0], soft_prompt=soft), ["Try jazz"]) == pytest.approx([expected], abs=1e-3)
    logits, _ = logits_after(model.network, [soft, soft], [(ids, reply), (ids * 2, reply)])
    assert logits[0].log_softmax(1)[range(len(reply)), reply].sum().item() == pytest.approx(expected, abs=1e-3)


def test_an_adapter_on_the_last_block(model, tmp_path):
    tune_on_text(model, EXAMPLES, tmp_path, Schedule(6, 1e-2))
    model.score(replace(PROMPTS[0], adapter=str(tmp_path)), ["Hello"])  # a block copied after this must not have it
    block, texts, head = LastBlock(model), text_states(model, EXAMPLES), model.network.get_output_embeddings()
    before, after = (next_token_loss(one, texts, head).item() for one in (block, block.with_adapter(tmp_path)))
    assert [before, after] == pytest.approx([plain_nll(model), plain_nll(model, tmp_path)], abs=1e-3) and after < before


def tuned(trunk):
    top = trunk.top()
    torch.manual_seed(0)
    for name, weight in top.named_parameters():
        if "lora_B" in name:
            weight.data.normal_(0, 0.1)
    return top


@pytest.mark.parametrize("pass_product", [0, 10**6])
def test_shared_starts_give_the_states_and_gradients_of_pefts_activated_lora(model, pass_product, monkeypatch):
    monkeypatch.setattr(prefix, "PASS_PRODUCT", pass_product)
    trunk = Trunk(model.name)
    top, nodes = tuned(trunk), [trunk.tree.node(*case) for case in CASES]
    settings = {name: getattr(top.peft_config["default"], name) for name in ("target_modules", "fan_in_fan_out")}
    config = LoraConfig("CAUSAL_LM", r=RANK, lora_alpha=2 * RANK, alora_invocation_tokens=[ARROW], **settings)
    whole, cache = get_peft_model(plain(model), config).eval(), trunk.cache_for(top)
    set_peft_model_state_dict(whole, get_peft_model_state_dict(top))
    logits = torch.stack([whole(input_ids=row(prompt + reply)).logits[0, -1] for prompt, reply in CASES])
    cache([trunk.tree.node([5, 6, 7], [ARROW])])  # a part of the tree is read beforehand
    ours = trunk.head(cache.afresh(top, nodes))
    assert torch.allclose(ours, logits, atol=1e-4) and torch.allclose(trunk.head(cache(nodes)), logits, atol=1e-4)
    assert not torch.allclose(trunk.head(trunk.cache_for(trunk.top())(nodes)), logits, atol=1e-3)

    (ours[:, 3].sum() + logits[:, 3].sum()).backward()
    mine, theirs = ([weight.grad for weight in one.parameters() if weight.requires_grad] for one in (top, whole))
    assert mine and all(torch.allclose(a, b, atol=1e-4) for a, b in zip(mine, theirs, strict=True))


def test_a_model_without_attention_takes_the_plain_way(tokenizer, tmp_path):
    model = random_model("mamba", tokenizer, tmp_path)
    expected = plain_score(plain(model), model.prompt_ids(PROMPTS[0]), model.text_ids("in Graz"))
    assert model.score(PROMPTS[0], ["in Graz"]) == pytest.approx([expected], abs=1e-3)
    with pytest.raises(MemlibError, match="mamba model"):
        LastBlock(model)


def test_a_family_that_ends_in_another_way_gets_no_last_block_but_plays_a_policy(tokenizer, tmp_path):
    model = random_model("granite", tokenizer, tmp_path, residual_multiplier=0.2)
    with pytest.raises(MemlibError, match="granite model"):
        LastBlock(model)
    memory = SaliMory(policy=Policy(None, model.name))
    memory.observe([said("a", "I live in Graz.")])
    assert memory.decisions[0].line in ("keep", "drop") and len(memory.entries(now=day(2))) <= 1


def test_the_frozen_layers_read_each_token_once_for_all_tops(tiny_causal):
    trunk, read = Trunk(tiny_causal), []
    trunk._lower_layers.decoder.layers[0].register_forward_pre_hook(lambda _, inputs: read.append(inputs[0].shape[1]))
    nodes = [trunk.tree.node(*case) for case in CASES]
    for top in (tuned(trunk), trunk.top()):
        trunk.cache_for(top)(nodes)
        trunk.cache_for(top).afresh(top, nodes)
    assert sum(read) == len(trunk.tree.tokens) == 13


def test_a_prompt_longer_than_the_model_reads_is_refused(tokenizer, tmp_path):
    model = random_model("gpt2", tokenizer, tmp_path, n_positions=40)
    with pytest.raises(MemlibError, match="41 tokens"):
        BelowLastBlock(model).hidden_states([[5] * 41], [1])
    with pytest.raises(MemlibError, match="model reads 40"):
        model.generate(["word " * 40])
    assert not model.generate(["Hi"], 64)[0].finished


def test_an_encoder_decoder_is_refused(tiny_seq2seq):
    with pytest.raises(MemlibError, match="t5 model"):
        Trunk(tiny_seq2seq)

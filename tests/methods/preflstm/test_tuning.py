from functools import partial

import numpy as np
import pytest
import torch
from fakes import shipped_filter

from memlib import MemlibError
from memlib.datasets.preferences import dense_episodes
from memlib.methods.preflstm import GatedVector, SlotMemory, tuning
from memlib.methods.preflstm.controller import Note, Vocabulary, logits_after
from memlib.models.adapters import IGNORED
from memlib.models.encoder import Encoder
from memlib.models.language import LanguageModel, Prompt
from memlib.models.loading import load_weights, save_weights
from memlib.models.training import Schedule

WIDTH = 32
CONTROLLERS = [
    partial(GatedVector, WIDTH),
    partial(GatedVector, WIDTH, cell="lstm"),
    partial(GatedVector, WIDTH, tokens=18),
    partial(SlotMemory, WIDTH, attend=False, words=False),
    partial(SlotMemory, WIDTH),
]


@pytest.fixture(scope="module")
def samples():
    return tuning.samples_of(dense_episodes(8, idle=True), shipped_filter(), Encoder())


def weights_of(module):
    return {name: weight.clone() for name, weight in module.state_dict().items()}


def moved(module, before):
    return {name for name, weight in module.state_dict().items() if not torch.equal(weight, before[name])}


def test_the_gate_by_hand():
    memory = GatedVector(4, input_width=1).requires_grad_(False)
    memory.W_E.weight[:], memory.W_MM.weight[:], memory.W_EM.weight[:], memory.W_EM.bias[:] = 1, 0, 0, np.log(3)
    notes = [Note("", "", 1, np.array([x], np.float32), None) for x in (8, 4)]
    assert memory.state(notes)[0].item() == pytest.approx(0.75 * (0.25 * 8) + 0.25 * 4)


def test_the_choice_loss_looks_only_at_the_token_where_two_replies_part():
    logits = torch.randn(5, 9)  # two rows of padding, then the reply
    expected = -logits[3, [4, 6]].log_softmax(0)[0]
    assert tuning.choice_loss(logits, [1, 4, 2], [1, 6, 7, 2]).item() == pytest.approx(expected.item(), abs=1e-6)


def test_training_and_scoring_read_a_soft_prompt_alike(tiny_causal):
    model = LanguageModel(tiny_causal)
    prompts = [Prompt(text, soft_prompt=torch.randn(n, WIDTH)) for n, text in ((1, "Tea or coffee, then?"), (3, "Hi"))]
    rows = [(model.prompt_ids(prompt), model.text_ids("I suggest tea")) for prompt in prompts]
    logits, labels = logits_after(model.network, [prompt.soft_prompt for prompt in prompts], rows)
    scores = logits.log_softmax(-1).gather(2, labels[..., None]).sum((1, 2))
    assert scores.tolist() == pytest.approx([model.score(one, ["I suggest tea"])[0] for one in prompts], abs=0.15)


@pytest.mark.parametrize("make", CONTROLLERS)
def test_training_lowers_the_loss_and_leaves_the_language_model_unchanged(make, samples, tiny_causal):
    network = (model := LanguageModel(tiny_causal)).network
    before, few = weights_of(network), [one for one in samples if one.evidence][:8]
    torch.manual_seed(0)
    curve = tuning.train_through(model, make(), few, Schedule(12, 3e-3), choice_weight=1)
    assert curve["loss"].iloc[-1] < curve["loss"].iloc[1]
    assert moved(network, before) == set()
    assert all(weight.grad is None for weight in network.parameters())


@pytest.mark.parametrize("make", CONTROLLERS)
def test_a_saved_controller_gives_the_same_soft_prompt(make, samples, tiny_causal, tmp_path):
    controller, vocabulary = make(), Vocabulary(LanguageModel(tiny_causal))
    controller.start_from(vocabulary)
    loaded = load_weights(save_weights(controller, tmp_path / "c"), GatedVector, SlotMemory)
    ours, theirs = (one(samples[0].notes, samples[0].query, vocabulary).soft_prompt for one in (controller, loaded))
    assert torch.allclose(ours, theirs, atol=2e-3)


@pytest.mark.parametrize("pad_to", [0, 32])
def test_padding_counts_in_the_loss_only_when_asked(pad_to, samples, tiny_causal, monkeypatch):
    model, seen, real = LanguageModel(tiny_causal), [], tuning.mean_nll
    monkeypatch.setattr(tuning, "mean_nll", lambda logits, labels: seen.append(labels) or real(logits, labels))
    tuning.train_through(model, GatedVector(WIDTH), samples, Schedule(1), pad_to=pad_to)
    ends = (seen[0] == model.tokenizer.eos_token_id).sum(1)
    assert ((ends > 10).all() and (seen[0] != IGNORED).all()) if pad_to else (ends == 1).all()


def test_the_category_loss_trains_the_gate_and_never_the_projection(samples):
    controller = GatedVector(WIDTH)
    before = weights_of(controller)
    tuning.train_on_categories(controller, samples, Schedule(5))
    assert moved(controller, before) == {"W_E.weight", "W_MM.weight", "W_EM.weight", "W_EM.bias"}
    with pytest.raises(MemlibError, match="one category"):
        tuning.train_on_categories(controller, samples[:1], Schedule(5))


def test_addressing_learns_when_to_read_no_slot(samples):
    memory = SlotMemory(WIDTH)
    tuning.train_addressing(memory, samples, Schedule(150, 1e-2))
    reads = [memory.addressing.attention_logits(one.notes, one.query).argmax() < len(one.notes) for one in samples]
    assert np.mean([bool(read) == bool(one.episode.evidence) for read, one in zip(reads, samples, strict=True)]) > 0.9

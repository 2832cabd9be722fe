"""Every trainer, on the best device there is. The models are random, and nothing is fetched."""

import numpy as np
import pytest
import torch
import transformers
from conftest import save_random_model
from safetensors.torch import load_file
from tokenizers import ByteLevelBPETokenizer

from memlib.datasets.engagements.forum import simulate_forum
from memlib.datasets.preferences.dialogues import dense_episodes
from memlib.datasets.preferences.utterances import varied_turns
from memlib.datasets.simulated import simulate
from memlib.methods.preflstm import GatedVector, PreferenceFilter, SlotMemory, tuning
from memlib.methods.preflstm.filter_training import train_head, tune_filter
from memlib.methods.preflstm.notes import Note
from memlib.methods.prime import Knowledge, Ranker
from memlib.methods.prime.drills import make_drills
from memlib.methods.prime.semantic import OBJECTIVES, tune_personal
from memlib.methods.prime.shared import tune_shared
from memlib.methods.salimory import Policy, SaliMory
from memlib.methods.salimory.episodes import episodes_of
from memlib.methods.salimory.grpo import Recipe, reinforce
from memlib.methods.salimory.supervised import imitate, labelled
from memlib.models.adapters import Example, merged, tune_adapter
from memlib.models.encoder import Encoder
from memlib.models.language import LanguageModel
from memlib.models.loading import best_device
from memlib.models.replies import Prompt
from memlib.models.training import Schedule
from memlib.paths import DATA

WIDTH = 32
SIZE = {"hidden_size": WIDTH, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}


@pytest.fixture(scope="module")
def tokenizer():
    pieces = ByteLevelBPETokenizer()
    pieces.train([str(path) for path in sorted((DATA / "phrases").rglob("*.toml"))], 3000, 1, False, ["<end>"])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=pieces._tokenizer, eos_token="<end>", pad_token="<end>"
    )


@pytest.fixture(scope="module")
def model(tokenizer, tmp_path_factory):
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), eos_token_id=0, initializer_range=0.2, **SIZE)
    return LanguageModel(
        save_random_model(transformers.LlamaForCausalLM, config, tokenizer, tmp_path_factory.mktemp("lm"))
    )


@pytest.fixture(scope="module")
def encoder(tokenizer, tmp_path_factory):
    config = transformers.BertConfig(vocab_size=len(tokenizer), **SIZE)
    return Encoder(save_random_model(transformers.BertModel, config, tokenizer, tmp_path_factory.mktemp("bert")))


@pytest.fixture(scope="module")
def samples(encoder):
    """Each has two notes, of which the second is its evidence."""

    def sample(one):
        lines = ["user: I like tea", f"user: {one.evidence}"]
        *vectors, query = encoder.encode([*lines, one.message])
        notes = (Note(line, one.topic, one.sign, vector, vector) for line, vector in zip(lines, vectors, strict=True))
        return tuning.Sample(one, tuple(notes), query)

    return [sample(one) for one in dense_episodes(4) if one.evidence][:8]


def falls(curve):
    losses = curve["loss"].dropna()
    return losses.tail(3).mean() < losses.head(3).mean()


def has_learned(folder):
    weights = load_file(folder / "adapter_model.safetensors")
    return any(weight.any() for name, weight in weights.items() if "lora_B" in name)


def test_a_reply_adapter(model, tmp_path):
    assert falls(tune_adapter(model, [Example(Prompt("Hello"), "I like tea")], tmp_path, Schedule(12)))
    assert model.network.device.type == best_device().type
    tuned, plain = (model.score(Prompt("Hello", adapter=one), ["I like tea"]) for one in (str(tmp_path), None))
    assert tuned > plain


@pytest.mark.parametrize("trainer", [train_head, tune_filter])
def test_a_preference_filter(trainer, encoder, tmp_path):
    assert falls(trainer(encoder.name, [one for one in varied_turns(16) if one.label][:1] * 192, tmp_path / "filter"))
    assert 0 < PreferenceFilter.load(tmp_path / "filter").probability(["I like tea"])[0] < 1


@pytest.mark.parametrize(
    "kind, settings",
    [(GatedVector, {}), (GatedVector, {"cell": "lstm"}), (SlotMemory, {}), (SlotMemory, {"words": False})],
)
def test_a_soft_prompt_memory(kind, settings, model, samples):
    torch.manual_seed(0)
    controller = kind(WIDTH, WIDTH, **settings)
    trainer = tuning.train_on_categories if kind is GatedVector else tuning.train_addressing
    assert falls(trainer(controller, samples, Schedule(12, 3e-3)))
    assert falls(tuning.train_through(model, controller, samples, Schedule(12, 3e-3), choice_weight=1))
    assert next(controller.parameters()).device.type == best_device().type


def test_the_shared_ranker(model, tmp_path):
    assert falls(tune_shared(model, make_drills(simulate_forum(4, "train"))[:1], tmp_path, Schedule(12)))
    assert merged(model, tmp_path).score("Hello", ["tea"]) != model.score("Hello", ["tea"])


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_personal_adapter(objective, model, encoder, tmp_path):
    [person], ranker = simulate_forum(1, history=4, later=1), Ranker(model, encoder)
    assert falls(tune_personal(ranker, person.history, objective, tmp_path, Schedule(12, 5e-3)))
    [(_, tuned)], [(_, plain)] = (ranker.rank(Knowledge(adapter=one), person.later) for one in (str(tmp_path), None))
    assert np.isfinite(tuned).all() and not np.array_equal(tuned, plain)


def test_the_warm_up(model, encoder, tmp_path):
    [episode, *_], policy = episodes_of(simulate(1), encoder), Policy(None, model.name)
    assert falls(imitate(policy, [labelled(episode, encoder)], Schedule(12, 5e-3)))
    memory = SaliMory(policy=Policy(policy.save(tmp_path), model.name), encoder=encoder)
    memory.observe(episode.turns)
    assert has_learned(tmp_path) and len(memory.decisions) >= len(episode.turns)


@pytest.mark.parametrize("branches", [0, 2])
def test_grpo(branches, model, encoder, tmp_path):
    policy, batch = Policy(None, model.name), episodes_of(simulate(1), encoder)[:1]
    curve = reinforce(policy, [batch], Recipe(branches=branches), Schedule(24, 1e-2, repeats=2), encoder)
    assert curve["filter"].tail(6).mean() > curve["filter"].head(6).mean() and has_learned(policy.save(tmp_path))
    assert next(policy.network.parameters()).device.type == best_device().type

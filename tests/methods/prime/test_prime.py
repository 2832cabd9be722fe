from datetime import timedelta
from pathlib import Path

import pytest
import torch
from fakes import ScriptedModel, day, said

from memlib import MemlibError, Prime
from memlib.datasets.simulated import simulate
from memlib.evaluation.harness import evaluate
from memlib.methods import MethodFactory
from memlib.methods.baselines import Dense
from memlib.methods.prime import FILES, TURNS_A_SUMMARY, chat_examples
from memlib.models.adapters import perplexity, reply_nll
from memlib.models.language import LanguageModel
from memlib.models.reader import Reader

TURNS = [said("a", "My locker word is quince", 1), said("b", "I play the oboe on Sundays", 2)]


@pytest.fixture
def model(tiny_causal):
    return ScriptedModel(tiny_causal)


def filled(model, turns=TURNS, **settings):
    memory = Prime(model=model, **settings)
    memory.observe(turns)
    memory.consolidate(now=day(9))
    return memory


def weights(memory, now=None):
    folder = memory.recall("word", now=now or day(9)).adapter
    return folder and Path(folder, FILES[0]).read_bytes()


def test_a_recall_has_a_profile_episodes_and_an_adapter_that_learned_the_users_words(model):
    recall = filled(model).recall("Which instrument?", now=day(9), k=1)
    assert recall.context.startswith("Profile: ") and recall.context.endswith("user: I play the oboe on Sundays")
    before, after = (perplexity(reply_nll(model, chat_examples(TURNS), one)) for one in (None, recall.adapter))
    assert after < before


def test_each_part_can_be_switched(model):
    recall = filled(model, episodic="recent", profile=False, adapter=False).recall("locker word", now=day(9), k=1)
    assert (recall.context, recall.adapter) == ("[3 May 2024] user: I play the oboe on Sundays", None)
    with pytest.raises(MemlibError, match="relevant"):
        Prime(model=model, episodic="all")


def test_only_the_adapters_own_model_gets_it(model, tiny_seq2seq):
    memory = filled(model)
    recall = memory.recall("word", now=day(9))
    assert Reader(model).prepare("word", recall, day(9)).prompt.adapter == recall.adapter
    assert Reader(LanguageModel(tiny_seq2seq)).prepare("word", recall, day(9)).prompt.adapter is None


def test_the_adapter_is_hidden_before_its_last_turn_and_is_not_rolled_back(model):
    memory = filled(model)
    trained = weights(memory)
    memory.consolidate(now=day(1))
    assert weights(memory, day(1)) is None and weights(memory) == trained


def test_the_adapter_outlives_reopening_and_reaches_no_other_user(model, tmp_path):
    trained = weights(filled(model, store=tmp_path / "chats.db", user="ann"))
    assert weights(Prime(tmp_path / "chats.db", "ann", model=model)) == trained
    assert weights(Prime(tmp_path / "chats.db", "bob", model=model)) is None


def test_forgetting_through_any_method_drops_the_weights_everywhere(model, tmp_path):
    memory = filled(model, store=tmp_path / "chats.db")
    folder, sample = memory.recall("word", now=day(9)).adapter, weights(memory)[-64:]
    reply_nll(model, chat_examples(TURNS), folder)
    assert sample in (tmp_path / "chats.db").read_bytes() and model.network.peft_config
    Dense(tmp_path / "chats.db").forget(["a"])
    assert weights(memory) is None and not Path(folder).exists()
    assert sample not in (tmp_path / "chats.db").read_bytes() and not getattr(model.network, "peft_config", None)
    memory.consolidate(now=day(9))
    assert weights(memory) == weights(filled(model, TURNS[1:]))


def test_an_earlier_recall_keeps_its_adapter_until_a_source_is_forgotten(model):
    memory = filled(model)
    earlier = memory.recall("word", now=day(9))
    memory.observe([said("c", "I moved to Graz", 3)])
    memory.consolidate(now=day(9))
    assert Path(earlier.adapter, FILES[0]).read_bytes() != weights(memory)
    memory.forget(["a"])
    assert not Path(earlier.adapter).exists()


def test_only_what_changed_is_summarised_again(model):
    turns = [said(f"t{number}", f"I saw bird {number}") for number in range(TURNS_A_SUMMARY + 1)]
    memory = filled(model, turns, adapter=False)
    model.prompts.clear()
    memory.consolidate(now=day(9))
    assert not model.prompts
    memory.observe([said("new", "I saw a heron", 2)])
    memory.consolidate(now=day(9))
    assert ["bird 0" in prompt.text for prompt in model.prompts] == [False, True]
    assert "heron" in memory.recall("", now=day(9), k=0).context
    assert not memory.recall("", now=day(2) - timedelta(hours=1), k=0).context


def test_a_profile_that_the_model_fails_to_write_is_counted(tiny_causal):
    memory = filled(ScriptedModel(tiny_causal, lambda prompt: ""), adapter=False)
    assert memory.format_failures == 1 and "Profile" not in memory.recall("word", now=day(9)).context


def test_the_harness_scores_it_with_its_adapter(tiny_causal):
    [user] = simulate(1, "dev", days=3)
    rows = evaluate("prime", [user], Reader(LanguageModel(tiny_causal)), factory=MethodFactory(tiny_causal))
    assert len(rows) == len(user.questions) and rows["recall_at_10"].mean() > 0.3


def test_training_leaves_the_callers_random_numbers_alone(tiny_causal):
    memory = Prime(model=ScriptedModel(tiny_causal))
    memory.observe([said("a", "I keep bees.")])
    before = torch.get_rng_state()
    memory.consolidate(now=day(2))
    assert memory.recall("bees", now=day(2)).adapter and torch.equal(torch.get_rng_state(), before)

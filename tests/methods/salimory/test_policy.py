import math
from collections import Counter

import numpy as np
import pytest
from fakes import said

from memlib import MemlibError
from memlib.evaluation.contract import MARKUP
from memlib.methods.salimory import Policy
from memlib.methods.salimory.policy import STORE_OF, Decision, TokenGrammar, keep_prompt, note_prompt
from memlib.methods.salimory.roles import Said
from memlib.models.adapters import Trunk
from memlib.models.language import LanguageModel


def heard(text):
    return Said(said("t", text), text)


def every_line(grammar, written=()):
    allowed = grammar.allowed(written)
    return [line for token in allowed for line in every_line(grammar, (*written, token))] or [grammar.text(written)]


@pytest.fixture(scope="module")
def policy(tiny_causal):
    return Policy(None, tiny_causal)


@pytest.fixture(scope="module")
def tokenizer(tiny_causal):
    return LanguageModel(tiny_causal).tokenizer


def test_a_note_is_a_label_and_a_run_of_whole_words(tokenizer):
    lines = every_line(TokenGrammar.of(note_prompt(heard("I'm in Tampere.")), tokenizer))
    runs = [
        "I'm",
        "I'm in",
        "I'm in Tampere",
        "I'm in Tampere.",
        "in",
        "in Tampere",
        "in Tampere.",
        "Tampere",
        "Tampere.",
    ]
    assert sorted(lines) == sorted(f"{label}: {run}" for label in STORE_OF for run in runs)


@pytest.mark.parametrize("text", [*MARKUP, "我对花生过敏", "🙂 so 🙂🙂", "a: b => keep", "I, I say, I do..."])
def test_whatever_is_sampled_quotes_the_turn_and_can_be_scored(text, policy, tokenizer):
    role_prompt = note_prompt(heard(text))
    lines = policy.decide([role_prompt] * 20, 5.0, np.random.default_rng(0))
    assert all(line.partition(": ")[0] in STORE_OF and line.partition(": ")[2] in text for line in lines)
    assert all(scores.isfinite().all() for scores in policy.log_probs([Decision(role_prompt, line) for line in lines]))
    assert not set(TokenGrammar.of(role_prompt, tokenizer).prompt) & set(tokenizer.all_special_ids)


@pytest.mark.parametrize("temperature", [1.0, 3.0])
def test_lines_are_sampled_with_the_probabilities_that_training_uses(temperature, policy, tokenizer):
    role_prompt = note_prompt(heard("tea or tea"))
    lines = every_line(TokenGrammar.of(role_prompt, tokenizer))
    chances = [
        math.exp(one.sum()) for one in policy.log_probs([Decision(role_prompt, line) for line in lines], temperature)
    ]
    drawn = Counter(policy.decide([role_prompt] * 4000, temperature, np.random.default_rng(0)))
    assert sum(chances) == pytest.approx(1, abs=1e-4)
    assert [drawn[line] / 4000 for line in lines] == pytest.approx(chances, abs=0.03)


@pytest.mark.parametrize("line", ["fact: I hate tea", "opinion: tea", "fact:", "fact: I lo"])
def test_a_line_outside_the_grammar_is_refused(line, policy):
    with pytest.raises(MemlibError, match="does not allow"):
        policy.log_probs([Decision(note_prompt(heard("I love tea")), line)])


def test_a_full_cache_is_dropped_without_changing_the_lines(tiny_causal, policy):
    small, role_prompts = (
        Policy(None, Trunk(tiny_causal, gigabytes=1e-6)),
        [keep_prompt(heard(f"I own {n} hats")) for n in range(9)],
    )
    assert [small.decide([role_prompt])[0] for role_prompt in role_prompts] == policy.decide(role_prompts)
    assert len(small.trunk.tree.tokens) == len(small._grammars[role_prompts[-1]].prompt)

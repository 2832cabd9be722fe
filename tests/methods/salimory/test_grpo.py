import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from memlib.datasets.simulated import simulate
from memlib.methods.salimory import Policy
from memlib.methods.salimory.episodes import episode_for, episodes_of, labelled, scripted_rollout, true_note
from memlib.methods.salimory.grpo import (
    COSTS,
    GRPOConfig,
    advantages,
    by_answer,
    by_stage,
    contrastive_loss,
    grpo_loss,
    judge_reward,
    preference_pairs,
    stage_terms,
    train_grpo,
    truth_reward,
)
from memlib.methods.salimory.policy import STAGES, Decision
from memlib.models.encoder import Encoder
from memlib.models.language import LanguageModel
from memlib.models.reader import Reader
from memlib.models.training import Schedule

ENCODER = Encoder(remember=True)
[USER] = simulate(1)
EPISODE = episode_for(USER, USER.asking("update").questions[0], ENCODER)
always = partial(scripted_rollout, EPISODE, ENCODER)
PERFECT = always()


def pushed(credits):
    return {one.prompt.stage for one, advantage in credits if advantage}


def test_advantages_by_hand():
    assert advantages([1, 0, 0, 1]) == pytest.approx([0.5 / 0.6, -0.5 / 0.6, -0.5 / 0.6, 0.5 / 0.6])
    assert advantages([0.7] * 3) == advantages([math.nan, 1, math.nan]) == advantages([math.nan] * 3) == [0, 0, 0]


def test_the_grpo_loss_by_hand():
    now = torch.tensor([0.55, 0.75, 0.75, 0.25, 0.25]).log().requires_grad_()
    old, advantage = torch.full((5,), 0.5).log(), torch.tensor([1.0, 1, -1, -1, 1])
    loss = grpo_loss(now, old, old, advantage, kl_weight=0)
    assert loss.tolist() == pytest.approx([-1.1, -1.2, 1.5, 0.8, -0.5])
    assert torch.autograd.grad(loss.sum(), now)[0].tolist() == pytest.approx([-1.1, 0, 1.5, 0, -0.5])
    assert grpo_loss(now, old, old, 0 * advantage, kl_weight=1)[3].item() == pytest.approx(2 - math.log(2) - 1)


def test_the_contrastive_loss_by_hand():
    better, worse, gap = torch.tensor([0.2]).log(), torch.tensor([0.6]).log(), torch.tensor([0.5])
    assert contrastive_loss(better, worse, gap).item() == pytest.approx(-0.5 * math.log(0.25))


@pytest.mark.parametrize("split", ["train", "dev", "test"])
def test_every_true_note_quotes_its_turn_and_holds_its_value(split):
    for user in simulate(20, split, varied=split == "train"):
        for turn in (turn for turn in user.turns if user.truths[turn.id].matters):
            note, truth = true_note(turn, user.truths[turn.id]), user.truths[turn.id]
            assert truth.value in note.words and note.words in turn.text and note.store == truth.store


def test_a_scripted_rollout_earns_everything_and_retires_the_old_value():
    assert stage_terms(PERFECT) == dict.fromkeys(STAGES, 1)
    assert [entry.sources for entry in PERFECT.profile] == [EPISODE.question.evidence]
    assert "retire" in {one.line for one in labelled(EPISODE, ENCODER)}


def test_later_stages_are_not_scored_on_what_the_filter_lost():
    terms = stage_terms(always(keep="drop"))
    assert terms["filter"] < 1 and math.isnan(terms["file"]) and math.isnan(terms["compose"])


def test_keeping_everything_pays_only_where_noise_is_free():
    hoarder = always(keep="keep")
    assert stage_terms(hoarder)["filter"] < 1
    assert stage_terms(hoarder, partial(truth_reward, costs=COSTS | {"keep": 0}))["filter"] == 1


def test_a_note_earns_nothing_without_its_label_or_its_value():
    right = next(one for one in PERFECT.decisions if one.line.startswith("fact: I "))
    words, value = right.line.removeprefix("fact: "), USER.truths[right.prompt.about[0].turn.id].value
    lines = [right.line, f"fact: {value}", f"likes: {words}", "fact: I"]
    whole, terse, mislabelled, empty = (truth_reward(replace(right, line=line), EPISODE) for line in lines)
    assert whole == 1 > terse > mislabelled == empty == 0


def test_the_answer_blames_every_stage_for_a_bad_recall_and_the_stage_wise_reward_only_one():
    group = [PERFECT, always(use="skip")]
    assert pushed(by_answer([group], Reader(LanguageModel("google/flan-t5-base")))[0]) == set(STAGES)
    assert pushed(by_stage([group])[0]) == {"compose"} and not pushed(by_stage([group], stages=["filter"])[0])


def test_the_kl_term_holds_lines_that_earn_no_advantage(tiny_causal, monkeypatch):
    policy, encoder = Policy(None, tiny_causal), Encoder()
    reference = policy.frozen()
    monkeypatch.setattr(policy, "frozen", lambda: reference)
    for weight in (weight for name, weight in policy.network.named_parameters() if "lora_B" in name):
        weight.data.fill_(0.1)
    no_advantages = GRPOConfig(assign=lambda groups: [[] for _ in groups], samples=2)
    curve = train_grpo(policy, [[PERFECT.episode]], no_advantages, Schedule(16, 1e-2), encoder)
    assert curve["kl"].tail(3).mean() < curve["kl"].head(3).mean() / 2


def test_a_contrast_shares_its_state_and_is_ordered_by_that_roles_reward(tiny_causal):
    pairs = preference_pairs(Policy(None, tiny_causal), [PERFECT], 8, np.random.default_rng(0))
    assert {pair.better.prompt.stage for pair in pairs} == set(STAGES)
    for pair in pairs:
        assert pair.better.prompt is pair.worse.prompt
        assert truth_reward(pair.better, EPISODE) - truth_reward(pair.worse, EPISODE) == pair.gap > 0


def test_training_is_repeatable_moves_only_the_adapter_and_uses_the_clip(tiny_causal):
    def run(seed):
        policy = Policy(None, tiny_causal)
        curve = train_grpo(policy, [[EPISODE]], GRPOConfig(branches=2), Schedule(6, 1e-2, seed, repeats=2), ENCODER)
        assert policy.name != Policy(None, tiny_causal).name
        return curve, policy.network.state_dict()

    start = {name: weight.clone() for name, weight in Policy(None, tiny_causal).network.state_dict().items()}
    (curve, weights), (again, _), (other, _) = run(0), run(0), run(1)
    assert curve.equals(again) and not curve.equals(other)
    assert {name for name in start if not torch.equal(start[name], weights[name])} == {n for n in start if "lora" in n}
    assert curve["clipped"][::2].max() == 0 < curve["clipped"][1::2].max() and curve["kl"].iloc[-1] > 0.01


def test_a_batch_with_no_spread_changes_nothing(tiny_causal):
    policy, config = Policy(None, tiny_causal), GRPOConfig(partial(by_stage, reward=lambda *_: 1.0))
    curve = train_grpo(policy, [[EPISODE]], config, Schedule(2, repeats=2), ENCODER)
    assert curve["no_spread"].tolist() == [1, 1]
    assert not any(weight.any() for name, weight in policy.network.named_parameters() if "lora_B" in name)


def test_a_judge_takes_the_place_of_the_truth(tiny_causal):
    class YesMan:
        def score(self, prompt, candidates):
            return [0.0 if word == "yes" else -50.0 for word in candidates]

    reward, steps = partial(judge_reward, judge=YesMan()), {one.prompt.step: one.prompt for one in PERFECT.decisions}
    earned = {
        line: reward(Decision(role_prompt, line), EPISODE)
        for role_prompt in steps.values()
        if not role_prompt.quote
        for line in role_prompt.options
    }
    assert earned == pytest.approx({"keep": 1, "drop": 0, "add": 0.5, "merge": 0, "retire": 1, "use": 1, "skip": 0})

    unlabelled, config = replace(EPISODE, truths={}), GRPOConfig(partial(by_stage, reward=reward))
    curve = train_grpo(Policy(None, tiny_causal), [[unlabelled]], config, Schedule(16, 1e-2, repeats=2), ENCODER)
    assert curve["kept"].iloc[-1] > curve["kept"].iloc[0]


def test_an_episode_is_short_and_holds_its_evidence():
    for episode in episodes_of(simulate(6), ENCODER):
        assert set(episode.question.evidence) <= {turn.id for turn in episode.turns} and len(episode.turns) <= 12

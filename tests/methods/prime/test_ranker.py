import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from memlib import MemlibError
from memlib.datasets.engagements.forum import simulate_forum
from memlib.methods.prime import Knowledge, Ranker, semantic
from memlib.methods.prime.episodic import Episode, episodes_of, recall_episodes, tally
from memlib.methods.prime.ranker import (
    ANSWERS,
    LONGEST_TEXT,
    THINKING,
    RankerPrompt,
    candidate,
    cut,
    make_sft_examples,
    tune_shared,
)
from memlib.methods.prime.semantic import OBJECTIVES, kept, pkr, sample_traces, summary_levels, tune_personal
from memlib.models.language import LanguageModel
from memlib.models.training import Schedule

ANN, BOB = simulate_forum(2, "dev", history=10, later=2)
PAST, NEW = episodes_of(ANN.history), ANN.later[0]
SCORES, FIRST = torch.tensor([2.0, 1.0, 0.0]), torch.tensor([True, False, False])


@pytest.fixture
def ranker(tiny_causal, monkeypatch):
    monkeypatch.setenv("MEMLIB_FLOAT32", "1")
    return Ranker(LanguageModel(tiny_causal))


def softplus(x):
    return math.log(1 + math.exp(x))


def test_the_ranking_losses_against_hand_worked_values():
    assert semantic.task_loss(SCORES, FIRST).item() == pytest.approx(-SCORES.log_softmax(0)[0].item())
    assert semantic.dpo_loss(SCORES, FIRST, SCORES).item() == pytest.approx(math.log(2))
    dpo = semantic.dpo_loss(SCORES, FIRST, torch.tensor([0.0, 1.0, 0.0]), beta=0.5)
    assert dpo.item() == pytest.approx(softplus(-1))
    simpo = semantic.simpo_loss(SCORES, FIRST, beta=2, gamma=1)
    assert simpo.item() == pytest.approx((softplus(-1) + softplus(-3)) / 2)


def test_ntp_never_sees_an_outcome_and_cig_starts_from_one():
    flipped = [replace(past, liked=past.liked[::-1]) for past in ANN.history]
    assert semantic.ntp_examples(flipped) == semantic.ntp_examples(ANN.history)
    [example] = semantic.cig_examples(ANN.history[:1])
    assert PAST[0].reply in example.prompt.opening and example.reply.strip() == PAST[0].post


def test_recall_modes(ranker):
    past = [Episode(post, "", True) for post in ("Ban cars in town", "End homework", "Abolish exams", "Work from home")]
    new = replace(NEW, post="Schools should test less")
    recalled = {
        mode: recall_episodes(past, new, mode, 2, ranker.encoder) for mode in ("complete", "recent", "relevant")
    }
    assert recalled == {"complete": past, "recent": past[2:], "relevant": past[1:3]}
    assert recall_episodes([], new, "relevant", 2, ranker.encoder) == []
    with pytest.raises(MemlibError, match="at least one"):
        recall_episodes(past, new, "recent", 0, ranker.encoder)


def test_a_disliked_film_is_an_episode_and_votes_against_its_tags():
    films = replace(
        NEW, post="", replies=("One", "Two"), liked=(False, True), tags=(("War", "Drama"), ("Drama", "Noir"))
    )
    assert list(tally(episodes_of([films])).items()) == [("Noir", 0.5), ("Drama", 0.0), ("War", -0.5)]


def test_a_text_stays_on_its_line_and_a_cut_is_marked(ranker):
    ranker_prompt = RankerPrompt(episodes=(Episode("a\nb", "c<|im_end|>\nd", True),), post="x " * 5000)
    assert (
        ranker_prompt.memory.count("\n") == 0 and ranker.model.render(ranker_prompt.prompt()).count("<|im_end|>") == 2
    )
    assert ranker_prompt.task.endswith("…\n") and len(ranker_prompt.task) < LONGEST_TEXT + 20
    assert cut("花" * 1000).startswith("花花") and cut("花" * 1000).endswith("…")


@pytest.mark.parametrize("tuned", [False, True])
def test_scores_are_the_whole_models_log_odds_whatever_was_read_before(ranker, tmp_path, tuned):
    adapter = str(tmp_path) if tuned else None
    tune_personal(ranker, ANN.history, "tft", tmp_path, Schedule(5, 1e-2))
    ranker.rank(Knowledge(episodes_of(BOB.history)), BOB.later)
    _, (ranker_prompt, scores) = ranker.rank(Knowledge(PAST, adapter=adapter), ANN.later[::-1])
    for reply, score in zip(NEW.replies, scores, strict=True):
        no, yes = ranker.model.score(ranker_prompt.prompt(ranker_prompt.lead_in + candidate(reply), adapter), ANSWERS)
        assert score == pytest.approx(yes - no, abs=1e-3)


def test_the_ranker_reads_neither_the_answer_nor_the_truth(ranker):
    blind = replace(NEW, liked=NEW.liked[::-1], popularity=(), tags=(), post_tags=(), appeal=())
    [(told, scores)], [(told_blind, blind_scores)] = (ranker.rank(Knowledge(PAST), [one]) for one in (NEW, blind))
    assert told == told_blind and np.array_equal(scores, blind_scores)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_each_objective_learns_repeats_exactly_and_leaks_to_nobody(ranker, tmp_path, objective):
    [(_, before)] = ranker.rank(Knowledge(), [NEW])
    ranked = []
    for name, person in {"ann": ANN, "bob": BOB, "again": ANN}.items():
        curve = tune_personal(ranker, person.history, objective, tmp_path / name, Schedule(20, 1e-2))
        assert curve["loss"][-4:].mean() < curve["loss"][1:5].mean()
        ranked.append(ranker.rank(Knowledge(adapter=str(tmp_path / name)), [NEW])[0][1])
    assert np.array_equal(ranked[0], ranked[2]) and not np.allclose(ranked[0], ranked[1])
    assert np.array_equal(ranker.rank(Knowledge(), [NEW])[0][1], before) and not np.allclose(ranked[0], before)


@pytest.mark.parametrize("objective", ["tft", "ntp"])
def test_an_empty_history_is_refused(ranker, tmp_path, objective):
    with pytest.raises(MemlibError, match="nothing to train on"):
        tune_personal(ranker, [], objective, tmp_path, Schedule(2))


def test_summaries_shrink_to_one_profile(ranker, tmp_path):
    assert [len(level) for level in summary_levels(ranker, (PAST * 5)[:41])] == [6, 2, 1]
    tune_personal(ranker, ANN.history, "tft", tmp_path, Schedule(2))
    assert len(pkr(ranker, str(tmp_path), BOB.later)) == 1


def test_traces_see_only_the_past_and_are_kept_by_their_outcome(ranker):
    traces = sample_traces(ranker, ANN.history, k=2, posts=9, samples=4)
    for trace in traces:
        place = ANN.history.index(trace.engagement)
        assert list(trace.ranker_prompt.episodes) == PAST[:place][-2:] and trace.ranker_prompt.thought.startswith(
            THINKING
        )
    chosen = [past.liked[ranker.scores(ranker_prompt, past.replies).argmax()] for ranker_prompt, past in kept(traces)]
    assert 0 < len(chosen) < len(traces) and all(chosen)


def test_tuning_on_thoughts_makes_them_likelier(ranker, tmp_path):
    ranker_prompt = RankerPrompt((), tuple(PAST[:2]), NEW.post, f"{THINKING} they like tea.")
    likelihoods = []
    for thoughts in ([], [(ranker_prompt, NEW)]):
        tune_personal(ranker, ANN.history, "tft", tmp_path, Schedule(20, 1e-2), thoughts)
        likelihoods += ranker.model.score(
            RankerPrompt().prompt(ranker_prompt.task, str(tmp_path)), [ranker_prompt.thought]
        )
    assert likelihoods[1] > likelihoods[0] + 3


def test_sft_examples_reward_what_the_briefing_shows_and_train_the_shared_model(ranker, tmp_path):
    sft_examples = make_sft_examples(simulate_forum(300, "train", history=16, later=1))
    named = [
        (chance, all(tag in sft_example.ranker_prompt.profile[0] for tag in tags))
        for sft_example in sft_examples
        if sft_example.shown == "profile"
        for chance, tags in zip(sft_example.target, sft_example.engagement.tags, strict=True)
    ]
    assert np.mean([chance for chance, is_named in named if is_named]) > 0.25
    assert all(sum(sft_example.target) == pytest.approx(1) for sft_example in sft_examples)
    curve = tune_shared(ranker.model, sft_examples[:8], tmp_path, Schedule(24, 1e-2), held_out=sft_examples[:8])
    assert curve["held_out_loss"].iloc[-1] < curve["held_out_loss"].iloc[0] - 0.5
    assert (tmp_path / "adapter_model.safetensors").exists()

"""Semantic memory: what a history comes to, as an adapter, a line of text, or a way of thinking."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch.nn.functional import logsigmoid

from memlib.datasets.engagements import Engagement
from memlib.memory import MemlibError
from memlib.methods.prime.episodic import Episode, episodes_of
from memlib.methods.prime.ranker import (
    ANSWERS,
    EPISODES_A_SUMMARY,
    QUESTION,
    SUMMARIES_A_SUMMARY,
    SUMMARY,
    THINKING,
    Knowledge,
    Ranker,
    RankerPrompt,
    candidate,
    cut,
)
from memlib.models.adapters import Example, TextStates, next_token_loss, save_adapter, text_states, tune_on_text
from memlib.models.training import Schedule, heaviness, train

OBJECTIVES = ("ntp", "cig", "tft", "dpo", "simpo")
CASES_A_BATCH = 10

Case = tuple[RankerPrompt, Engagement]


# The five objectives. Three compare the scores of one engagement's replies; two are next-token losses on a text.


def task_loss(scores: torch.Tensor, liked: torch.Tensor) -> torch.Tensor:
    """T-FT: −log of the chance of picking a liked reply, when it stands among all the others. Shapes (replies,)."""
    return -logsigmoid(scores[liked] - scores[~liked].logsumexp(0)).mean()


def margins(scores: torch.Tensor, liked: torch.Tensor) -> torch.Tensor:
    """log π(winner) − log π(loser) for each pair. The softmax's denominator cancels."""
    return scores[liked][:, None] - scores[~liked][None, :]


def dpo_loss(scores: torch.Tensor, liked: torch.Tensor, reference: torch.Tensor, beta: float = 1.0) -> torch.Tensor:
    """`reference` holds the scores that the model gave before tuning."""
    return -logsigmoid(beta * (margins(scores, liked) - margins(reference, liked))).mean()


def simpo_loss(scores: torch.Tensor, liked: torch.Tensor, beta: float = 2.0, gamma: float = 1.0) -> torch.Tensor:
    """The answer is one choice, so there is no length to divide by."""
    return -logsigmoid(beta * margins(scores, liked) - gamma).mean()


def ntp_examples(history: Sequence[Engagement]) -> list[Example]:
    """The input side alone, with no outcomes: the person's posts, or the films that they watched."""
    posts = [Example(RankerPrompt().prompt("New post:"), f" {cut(past.post)}") for past in history if past.post]
    films = [cut(film) for past in history if not past.post for film in past.replies]
    return posts + [Example(RankerPrompt().prompt(RankerPrompt().task), film) for film in films]


def cig_examples(history: Sequence[Engagement]) -> list[Example]:
    """The input side, given the output: a post from the reply that won, or a film from its verdict."""
    return [
        Example(RankerPrompt().prompt(f"{candidate(reply)}{ANSWERS[liked]}\nNew post:"), f" {cut(past.post)}")
        if past.post
        else Example(RankerPrompt().prompt(f"{QUESTION.strip()}{ANSWERS[liked]}\n"), cut(reply))
        for past in history
        for reply, liked in zip(past.replies, past.liked, strict=True)
        if liked or not past.post
    ]


# Semantic memory: what a history comes to, as an adapter or as a line of text.


@dataclass(frozen=True)
class _Read:
    """An engagement after the frozen layers, with the thought before it if there was one."""

    states: torch.Tensor
    liked: torch.Tensor
    reference: torch.Tensor
    thought: TextStates | None


def tune_personal(
    ranker: Ranker,
    history: Sequence[Engagement],
    objective: str,
    folder: Path,
    schedule: Schedule,
    thoughts: Sequence[Case] = (),
) -> pd.DataFrame:
    """Train one person's adapter, save it in peft's format, and return the learning curve.

    `thoughts` are learned too, each together with the answer that follows it.
    """
    if objective not in OBJECTIVES:
        raise MemlibError(f"Unknown objective {objective!r}. Choose from {', '.join(OBJECTIVES)}.")
    if objective in ("ntp", "cig"):
        if thoughts:
            raise MemlibError(f"Thoughts are learned with their answers, which {objective} never predicts.")
        examples = ntp_examples(history) if objective == "ntp" else cig_examples(history)
        return tune_on_text(ranker.model, examples, folder, schedule)

    plain = [(RankerPrompt(post=past.post), past) for past in history if past.is_rankable]
    cases = [_read(ranker, *case) for case in plain]
    # A thought is learned without the episodes that prompted it, so that what they showed must go into the weights.
    examples = [Example(RankerPrompt().prompt(told.task), f"{told.thought}\n") for told, _ in thoughts]
    texts = text_states(ranker.model, examples)
    cases += [_read(ranker, *case, text) for case, text in zip(thoughts, texts, strict=True)]
    count, head = -(-len(cases) // CASES_A_BATCH), ranker.model.network.get_output_embeddings()

    def loss(block: Any, batch: Sequence[_Read]) -> torch.Tensor:
        scores = (block(torch.cat([case.states for case in batch])) * ranker.yes_minus_no).sum(1)
        by_case = zip(scores.split([len(case.liked) for case in batch]), batch, strict=True)
        ranking = torch.stack([_ranking_loss(objective, *pair) for pair in by_case]).mean()
        written = [case.thought for case in batch if case.thought]
        if not written:
            return ranking
        # A thought's loss is summed over its tokens: in a mean, the few that are about the person would be lost.
        tokens = sum(len(ids) for _, ids in written) / len(written)
        return ranking + tokens * next_token_loss(block, written, head) * heaviness(
            batch, lambda one: bool(one.thought)
        )

    block = ranker.block.with_lora(schedule.seed)
    curve = train(block, [cases[start::count] for start in range(count)], loss, schedule)
    save_adapter(block, folder)
    return curve


def _read(ranker: Ranker, ranker_prompt: RankerPrompt, past: Engagement, thought: TextStates | None = None) -> _Read:
    states = ranker.states(ranker_prompt, past.replies)
    liked = torch.tensor(past.liked, device=states.device)
    return _Read(states, liked, ranker.block(states) @ ranker.yes_minus_no, thought)


def _ranking_loss(objective: str, scores: torch.Tensor, case: _Read) -> torch.Tensor:
    if objective == "dpo":
        return dpo_loss(scores, case.liked, case.reference)
    return (task_loss if objective == "tft" else simpo_loss)(scores, case.liked)


def summary_levels(ranker: Ranker, episodes: Sequence[Episode]) -> list[list[str]]:
    """HSumm: summaries of the episodes, then of those summaries, until one is left. That one is the profile."""
    ranker_prompts = [RankerPrompt(episodes=part) for part in batched(episodes, EPISODES_A_SUMMARY, strict=False)]
    levels: list[list[str]] = []
    while not levels or len(levels[-1]) > 1:
        levels.append(ranker.write([ranker_prompt.prompt(SUMMARY) for ranker_prompt in ranker_prompts]))
        ranker_prompts = [RankerPrompt(profile=part) for part in batched(levels[-1], SUMMARIES_A_SUMMARY, strict=False)]
    return levels


def hsumm(ranker: Ranker, episodes: Sequence[Episode]) -> tuple[str, ...]:
    return tuple(summary_levels(ranker, episodes)[-1])


def pkr(ranker: Ranker, adapter: str, threads: Sequence[Engagement]) -> tuple[str, ...]:
    """The tuned model plays its user on strangers' threads, and its picks are put into words. No history is read."""
    ranked = zip(threads, ranker.rank(Knowledge(adapter=adapter), threads), strict=True)
    return hsumm(ranker, [Episode(one.post, one.replies[scores.argmax()], True) for one, (_, scores) in ranked])


# Personalised thinking by self-distillation: the model samples thoughts, and the outcomes choose among them.


@dataclass(frozen=True)
class Trace:
    ranker_prompt: RankerPrompt  # with the thought
    engagement: Engagement
    is_right: bool  # whether the reply ranked first after the thought is one that was liked


def sample_traces(
    ranker: Ranker, history: Sequence[Engagement], *, k: int = 4, posts: int = 6, samples: int = 3, seed: int = 0
) -> list[Trace]:
    """Think afresh about some past engagements, each time recalling only the `k` episodes that came before it."""
    places = [place for place, past in enumerate(history) if place and past.is_rankable]
    places = places[:: -max(1, len(places) // (2 * posts))][:posts]
    ranker_prompts = [
        ranker.prompt_for(Knowledge(episodes_of(history[:place]), k=k), history[place]) for place in places
    ]
    drawn = [ranker.think(ranker_prompts, THINKING, seed=f"{seed}/{sample}") for sample in range(samples)]
    traces = []
    for place, ranker_prompt, *thoughts in zip(places, ranker_prompts, *drawn, strict=True):
        for thought in dict.fromkeys(thoughts):
            thinking, past = ranker_prompt.with_thought(thought), history[place]
            traces.append(Trace(thinking, past, past.liked[ranker.scores(thinking, past.replies).argmax()]))
    return traces


def kept(traces: Sequence[Trace]) -> list[tuple[RankerPrompt, Engagement]]:
    """The filter: only reasoning that ends in the right answer is learned."""
    return [(trace.ranker_prompt, trace.engagement) for trace in traces if trace.is_right]

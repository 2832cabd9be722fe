"""Semantic memory: what a history comes to, as an adapter or as a line of text."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from memlib.datasets.engagements.records import Engagement
from memlib.errors import MemlibError
from memlib.methods.prime import objectives
from memlib.methods.prime.briefing import SUMMARY, Briefing
from memlib.methods.prime.episodic import Episode
from memlib.methods.prime.ranker import Knowledge, Ranker
from memlib.models.adapters import Example, save_adapter
from memlib.models.last_block import TextStates, next_token_loss, text_states, tune_on_text
from memlib.models.processes import heaviness
from memlib.models.training import Schedule, train
from memlib.sequences import chunks

OBJECTIVES = ("ntp", "cig", "tft", "dpo", "simpo")
EPISODES_A_SUMMARY, SUMMARIES_A_SUMMARY = 8, 5
CASES_A_BATCH = 10

Case = tuple[Briefing, Engagement]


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
        examples = objectives.ntp_examples(history) if objective == "ntp" else objectives.cig_examples(history)
        return tune_on_text(ranker.model, examples, folder, schedule)

    plain = [(Briefing(post=past.post), past) for past in history if past.is_rankable]
    cases = [_read(ranker, *case) for case in plain]
    # A thought is learned without the episodes that prompted it, so that what they showed must go into the weights.
    examples = [Example(Briefing().prompt(told.task), f"{told.thought}\n") for told, _ in thoughts]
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


def _read(ranker: Ranker, briefing: Briefing, past: Engagement, thought: TextStates | None = None) -> _Read:
    states = ranker.states(briefing, past.replies)
    liked = torch.tensor(past.liked, device=states.device)
    return _Read(states, liked, ranker.block(states) @ ranker.yes_minus_no, thought)


def _ranking_loss(objective: str, scores: torch.Tensor, case: _Read) -> torch.Tensor:
    if objective == "dpo":
        return objectives.dpo_loss(scores, case.liked, case.reference)
    return (objectives.task_loss if objective == "tft" else objectives.simpo_loss)(scores, case.liked)


def summary_levels(ranker: Ranker, episodes: Sequence[Episode]) -> list[list[str]]:
    """HSumm: summaries of the episodes, then of those summaries, until one is left. That one is the profile."""
    briefings = [Briefing(episodes=part) for part in chunks(tuple(episodes), EPISODES_A_SUMMARY)]
    levels: list[list[str]] = []
    while not levels or len(levels[-1]) > 1:
        levels.append(ranker.write([briefing.prompt(SUMMARY) for briefing in briefings]))
        briefings = [Briefing(profile=part) for part in chunks(tuple(levels[-1]), SUMMARIES_A_SUMMARY)]
    return levels


def hsumm(ranker: Ranker, episodes: Sequence[Episode]) -> tuple[str, ...]:
    return tuple(summary_levels(ranker, episodes)[-1])


def pkr(ranker: Ranker, adapter: str, threads: Sequence[Engagement]) -> tuple[str, ...]:
    """The tuned model plays its user on strangers' threads, and its picks are put into words. No history is read."""
    ranked = zip(threads, ranker.rank(Knowledge(adapter=adapter), threads), strict=True)
    return hsumm(ranker, [Episode(one.post, one.replies[scores.argmax()], True) for one, (_, scores) in ranked])

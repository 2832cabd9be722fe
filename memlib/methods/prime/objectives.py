"""The five objectives. Three compare the scores of one engagement's replies; two are next-token losses on a text."""

from collections.abc import Sequence

import torch
from torch.nn.functional import logsigmoid

from memlib.datasets.engagements.records import Engagement
from memlib.methods.prime.briefing import ANSWERS, QUESTION, Briefing, candidate, cut
from memlib.models.adapters import Example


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
    posts = [Example(Briefing().prompt("New post:"), f" {cut(past.post)}") for past in history if past.post]
    films = [cut(film) for past in history if not past.post for film in past.replies]
    return posts + [Example(Briefing().prompt(Briefing().task), film) for film in films]


def cig_examples(history: Sequence[Engagement]) -> list[Example]:
    """The input side, given the output: a post from the reply that won, or a film from its verdict."""
    return [
        Example(Briefing().prompt(f"{candidate(reply)}{ANSWERS[liked]}\nNew post:"), f" {cut(past.post)}")
        if past.post
        else Example(Briefing().prompt(f"{QUESTION.strip()}{ANSWERS[liked]}\n"), cut(reply))
        for past in history
        for reply, liked in zip(past.replies, past.liked, strict=True)
        if liked or not past.post
    ]

"""Personalised thinking by self-distillation: the model samples thoughts, and the outcomes choose among them."""

from collections.abc import Sequence
from dataclasses import dataclass

from memlib.datasets.engagements.records import Engagement
from memlib.methods.prime.briefing import THINKING, Briefing
from memlib.methods.prime.episodic import episodes_of
from memlib.methods.prime.ranker import Knowledge, Ranker


@dataclass(frozen=True)
class Trace:
    briefing: Briefing  # with the thought
    engagement: Engagement
    is_right: bool  # whether the reply ranked first after the thought is one that was liked


def sample_traces(
    ranker: Ranker, history: Sequence[Engagement], *, k: int = 4, posts: int = 6, samples: int = 3, seed: int = 0
) -> list[Trace]:
    """Think afresh about some past engagements, each time recalling only the `k` episodes that came before it."""
    places = [place for place, past in enumerate(history) if place and past.is_rankable]
    places = places[:: -max(1, len(places) // (2 * posts))][:posts]
    briefings = [ranker.brief(Knowledge(episodes_of(history[:place]), k=k), history[place]) for place in places]
    drawn = [ranker.think(briefings, THINKING, seed=f"{seed}/{sample}") for sample in range(samples)]
    traces = []
    for place, briefing, *thoughts in zip(places, briefings, *drawn, strict=True):
        for thought in dict.fromkeys(thoughts):
            thinking, past = briefing.with_thought(thought), history[place]
            traces.append(Trace(thinking, past, past.liked[ranker.scores(thinking, past.replies).argmax()]))
    return traces


def kept(traces: Sequence[Trace]) -> list[tuple[Briefing, Engagement]]:
    """The filter: only reasoning that ends in the right answer is learned."""
    return [(trace.briefing, trace.engagement) for trace in traces if trace.is_right]

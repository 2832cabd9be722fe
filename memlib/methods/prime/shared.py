"""The shared model: tuned once on other people, then frozen as the starting point of every arm."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch.nn.functional import cross_entropy

from memlib.methods.prime.briefing import ANSWERS, THINKING, candidate
from memlib.methods.prime.drills import Drill
from memlib.models.adapters import save_adapter, with_lora
from memlib.models.branches import Branch, read_branches
from memlib.models.language import LanguageModel
from memlib.models.training import Schedule, train

TAGGING = 3.0  # the tag loss is a mean over many easy negatives


class Drilled(torch.nn.Module):
    """A drill's three losses in one pass: rank the replies, know each one's tags, and write the summary and thought."""

    def __init__(self, model: LanguageModel, network: Any, tags: Sequence[str]) -> None:
        super().__init__()
        self.ids, self.prompt_ids, self.network, self.tags = model.text_ids, model.prompt_ids, network, tags
        self.name_or_path = model.name  # saved progress is found by it
        self.words = [self.ids(word)[0] for word in (*ANSWERS, *(f" {tag}" for tag in tags))]

    def forward(self, drill: Drill) -> torch.Tensor:
        briefing, new, head = drill.briefing, drill.engagement, self.network.get_output_embeddings()
        branches = [Branch(self.prompt_ids(briefing.prompt())), Branch(self.ids(briefing.lead_in), 0)]
        branches += [Branch(self.ids(candidate(reply)), 1) for reply in new.replies]
        branches.append(Branch(self.ids(drill.summary and f"{drill.summary}\n"), 0))
        _, lead_in, *replies, summary = read_branches(self.network.get_decoder(), branches)

        logits = torch.stack([states[-1] for states in replies]).float() @ self.centred(head.weight).T
        scores, target = logits[:, 1] - logits[:, 0], logits.new_tensor(drill.target)
        ranking = torch.nn.functional.kl_div(scores.float().log_softmax(0), target, reduction="sum")
        tagged = logits.new_tensor([[tag in tags for tag in self.tags] for tags in new.tags])
        tagging = torch.nn.functional.binary_cross_entropy_with_logits(logits[:, 2:], tagged)

        written = [(summary, branches[-1].ids, 1)] * bool(drill.summary)
        written += [(lead_in, branches[1].ids, len(self.ids(briefing.task)) + 1)] * briefing.thought.startswith(
            THINKING
        )
        writing = [
            cross_entropy(head(states[start - 1 : -1]).float(), torch.tensor(ids[start:], device=states.device))
            for states, ids, start in written
        ]
        return ranking + TAGGING * tagging + sum(writing)

    def centred(self, embeddings: torch.Tensor) -> torch.Tensor:
        """Measured from "no": logits share a large offset, which bfloat16 would round their differences into."""
        return embeddings[self.words].float() - embeddings[self.words[0]].float()


def tune_shared(
    model: LanguageModel,
    drills: Sequence[Drill],
    folder: Path,
    schedule: Schedule,
    *,
    held_out: Sequence[Drill] = (),
    resume_in: Path | None = None,
) -> pd.DataFrame:
    """Train an adapter on one drill a step, save it in peft's format, and return the learning curve."""
    tags = sorted({tag for drill in drills for tags in drill.engagement.tags for tag in tags})
    drilled = Drilled(model, with_lora(model.name, seed=schedule.seed), tags)
    batches, checks = [[drill] for drill in drills], [[drill] for drill in held_out]
    curve = train(drilled, batches, lambda net, batch: net(*batch), schedule, held_out=checks, resume_in=resume_in)
    save_adapter(drilled.network.to(torch.bfloat16), folder)
    return curve

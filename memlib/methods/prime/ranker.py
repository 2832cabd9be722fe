"""The ranking model: it reads a briefing, and says of each reply how much likelier "Yes" is than "No"."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

from memlib.datasets.engagements.records import Engagement
from memlib.methods.prime.briefing import ANSWERS, Briefing, candidate
from memlib.methods.prime.episodic import Episode, recall_episodes
from memlib.models.adapters import merged
from memlib.models.branches import Branch
from memlib.models.checkpoints import fingerprint
from memlib.models.encoder import Encoder
from memlib.models.language import LanguageModel
from memlib.models.last_block import LastBlock, entering_states, passes_of
from memlib.models.replies import OutputCache, Prompt
from memlib.models.scales import SMALL_MODEL
from memlib.paths import CHECKPOINTS, cache_folder
from memlib.sequences import shared_start

SHIPPED_RANKER = CHECKPOINTS / "prime_ranker"
LINE_TOKENS = 22


@dataclass(frozen=True)
class Knowledge:
    """All that is known of one person. Leave a part out to switch it off."""

    episodes: Sequence[Episode] = ()
    recall: str = "recent"
    k: int = 4
    profile: tuple[str, ...] = ()
    adapter: str | None = None  # ranks
    thinking: str = ""  # the words with which a thought opens
    thinker: str | None = None  # the adapter that writes it


class Ranker:
    """What passes through the frozen layers is kept, so that adapters train and swap almost for free."""

    def __init__(self, model: LanguageModel, encoder: Encoder | None = None) -> None:
        self.model, self.encoder, self.block = model, encoder or Encoder(remember=True), LastBlock(model)
        no, yes = model.network.get_output_embeddings().weight[[model.text_ids(word)[0] for word in ANSWERS]]
        self.yes_minus_no = (yes.float() - no.float()).detach()
        self._states = OutputCache(cache_folder() / "states.db" if model.is_cached else None)
        self._prompt: list[int] = []
        self._keys_and_values = DynamicCache()

    @classmethod
    def load(cls) -> Ranker:
        """The shipped model, which learned the format on the simulated forum."""
        return cls(merged(LanguageModel(SMALL_MODEL), SHIPPED_RANKER))

    def rank(self, knowledge: Knowledge, engagements: Sequence[Engagement]) -> list[tuple[Briefing, np.ndarray]]:
        """For each engagement, what the model was told or thought, and its replies' scores.

        A thought comes from semantic memory alone. With the episodes in view, it would only repeat them.
        """
        briefings = [self.brief(knowledge, new) for new in engagements]
        if knowledge.thinking:
            unprompted = [replace(briefing, episodes=()) for briefing in briefings]
            thoughts = self.think(unprompted, knowledge.thinking, knowledge.thinker)
            briefings = [one.with_thought(thought) for one, thought in zip(briefings, thoughts, strict=True)]
        block = self.block.with_adapter(knowledge.adapter) if knowledge.adapter else self.block
        return [
            (briefing, self.scores(briefing, new.replies, block))
            for briefing, new in zip(briefings, engagements, strict=True)
        ]

    def brief(self, knowledge: Knowledge, new: Engagement) -> Briefing:
        recalled = recall_episodes(knowledge.episodes, new, knowledge.recall, knowledge.k, self.encoder)
        return Briefing(knowledge.profile, tuple(recalled), new.post)

    def think(
        self, briefings: Sequence[Briefing], opening: str, adapter: str | None = None, **decoding: Any
    ) -> list[str]:
        return self.write([one.prompt(one.task + opening, adapter) for one in briefings], **decoding)

    def write(self, prompts: Sequence[Prompt], **decoding: Any) -> list[str]:
        """The line on which each prompt's opening ends, as the model finishes it."""
        replies = self.model.generate(prompts, LINE_TOKENS, eos_token_id=self.model.text_ids("\n"), **decoding)
        pairs = zip(prompts, replies, strict=True)
        return [reply.text.split("\n")[prompt.opening.count("\n")] for prompt, reply in pairs]

    def scores(self, briefing: Briefing, replies: Sequence[str], block: Any = None) -> np.ndarray:
        with torch.no_grad():
            return ((block or self.block)(self.states(briefing, replies)) @ self.yes_minus_no).cpu().numpy()

    def states(self, briefing: Briefing, replies: Sequence[str]) -> torch.Tensor:
        """(replies, width): what enters the last block at the end of each reply's question."""
        prompt = briefing.prompt(briefing.lead_in)
        asked = repr((fingerprint(self.model.name), prompt))
        found = {reply: self._states.get(asked + candidate(reply)) for reply in replies}
        if new := [reply for reply, state in found.items() if state is None]:
            read = self._read(self.model.prompt_ids(prompt), [self.model.text_ids(candidate(reply)) for reply in new])
            found |= {reply: state.cpu().numpy().tobytes() for reply, state in zip(new, read, strict=True)}
            self._states.put((asked + candidate(reply), found[reply]) for reply in new)
        states = np.stack([np.frombuffer(found[reply], np.float32) for reply in replies])
        return torch.from_numpy(states).to(self.yes_minus_no.device)

    def _read(self, prompt: list[int], candidates: Sequence[list[int]]) -> list[torch.Tensor]:
        """Whatever the last prompt has in common with this one is not read again."""
        states, cache = [], self._keys_and_values
        for places in passes_of([len(ids) for ids in candidates]):
            known = len(shared_start([self._prompt, prompt]))
            cache.crop(known - cache.get_seq_length())
            self._prompt, self._keys_and_values = [], DynamicCache()  # an interrupted pass leaves layers uneven
            branches = [Branch(prompt[known:]), *(Branch(candidates[place], 0) for place in places)]
            states += [read[-1] for read in entering_states(self.model, branches, cache)[1:]]
            self._prompt, self._keys_and_values = prompt, cache
        return states

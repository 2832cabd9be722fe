"""The ranking model: what it is told, how it scores a reply, and how it learns the task from other people."""

import random
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from torch.nn.functional import cross_entropy

from memlib.datasets.engagements import Engagement, Person
from memlib.memory import one_line
from memlib.methods.prime.episodic import Episode, episodes_of, recall_episodes, tally
from memlib.models.adapters import RANK, BelowLastBlock, LastBlock, add_lora, in_bfloat16, merged, save_adapter
from memlib.models.encoder import Encoder
from memlib.models.language import LanguageModel, OutputCache, Prompt
from memlib.models.loading import SMALL_MODEL, weights_key
from memlib.models.prefix import KVCache, Layers, PrefixTree, layers_of
from memlib.models.training import Schedule, train
from memlib.paths import CHECKPOINTS, cache_folder

SYSTEM = "Predict what this person likes."
QUESTION, ANSWERS = " Like?", (" No", " Yes")
SUMMARY, THINKING, STEP_BY_STEP = "In short,", "Thinking:", "Let's think step by step. First,"
LONGEST_TEXT = 400  # characters of a post or a reply

SHIPPED_RANKER = CHECKPOINTS / "prime_ranker"
LINE_TOKENS = 22

# What an SFT example shows of the person, and how often.
SHOWN = {
    "": 2, "episodes": 6, "profile": 2, "summaries": 2, "profile episodes": 2,
    "episodes thought": 3, "thought": 1, "episodes steps": 1, "profile episodes thought": 1,
}  # fmt: skip

EPISODES_A_SUMMARY, SUMMARIES_A_SUMMARY, TAGS_A_SUMMARY = 8, 5, 3

TAGGING = 3.0  # the tag loss is a mean over many easy negatives


# What the ranking model is told about a person, and in what words.


def cut(text: str) -> str:
    """On one line, so that a text cannot pose as a verdict of its own."""
    line = one_line(text)
    return line if len(line) <= LONGEST_TEXT else f"{line[:LONGEST_TEXT]}…"


def candidate(reply: str) -> str:
    """The model's next word after this, yes or no, is the reply's score."""
    return cut(reply) + QUESTION


@dataclass(frozen=True)
class RankerPrompt:
    profile: tuple[str, ...] = ()
    episodes: tuple[Episode, ...] = ()
    post: str = ""
    thought: str = ""

    @property
    def memory(self) -> str:
        past = [
            f"{cut(one.post)} > " * bool(one.post) + candidate(one.reply) + ANSWERS[one.liked] for one in self.episodes
        ]
        return "\n".join([*map(cut, self.profile), *past]) or "No history."

    @property
    def task(self) -> str:
        return f"New post: {cut(self.post)}\n" if self.post else "New list.\n"

    def prompt(self, opening: str = "", adapter: str | None = None) -> Prompt:
        """The memory is the message. The task, the thought and the verdicts all belong to the reply."""
        return Prompt(self.memory, SYSTEM, opening, adapter)

    @property
    def lead_in(self) -> str:
        """All of the reply that comes before a candidate."""
        return self.task + f"{self.thought}\n" * bool(self.thought)

    def with_thought(self, thought: str) -> RankerPrompt:
        return replace(self, thought=thought)


# The ranking model: it reads a prompt, and says of each reply how much likelier "Yes" is than "No".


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
        self._below = BelowLastBlock(model)

    @classmethod
    def load(cls) -> Ranker:
        """The shipped model, which learned the format on the simulated forum."""
        return cls(merged(LanguageModel(SMALL_MODEL), SHIPPED_RANKER))

    def rank(self, knowledge: Knowledge, engagements: Sequence[Engagement]) -> list[tuple[RankerPrompt, np.ndarray]]:
        """For each engagement, what the model was told or thought, and its replies' scores.

        A thought comes from semantic memory alone. With the episodes in view, it would only repeat them.
        """
        ranker_prompts = [self.prompt_for(knowledge, new) for new in engagements]
        if knowledge.thinking:
            unprompted = [replace(ranker_prompt, episodes=()) for ranker_prompt in ranker_prompts]
            thoughts = self.think(unprompted, knowledge.thinking, knowledge.thinker)
            ranker_prompts = [one.with_thought(thought) for one, thought in zip(ranker_prompts, thoughts, strict=True)]
        block = self.block.with_adapter(knowledge.adapter) if knowledge.adapter else self.block
        return [
            (ranker_prompt, self.scores(ranker_prompt, new.replies, block))
            for ranker_prompt, new in zip(ranker_prompts, engagements, strict=True)
        ]

    def prompt_for(self, knowledge: Knowledge, new: Engagement) -> RankerPrompt:
        recalled = recall_episodes(knowledge.episodes, new, knowledge.recall, knowledge.k, self.encoder)
        return RankerPrompt(knowledge.profile, tuple(recalled), new.post)

    def think(
        self, ranker_prompts: Sequence[RankerPrompt], opening: str, adapter: str | None = None, **decoding: Any
    ) -> list[str]:
        return self.write([one.prompt(one.task + opening, adapter) for one in ranker_prompts], **decoding)

    def write(self, prompts: Sequence[Prompt], **decoding: Any) -> list[str]:
        """The line on which each prompt's opening ends, as the model finishes it."""
        replies = self.model.generate(prompts, LINE_TOKENS, eos_token_id=self.model.text_ids("\n"), **decoding)
        pairs = zip(prompts, replies, strict=True)
        return [reply.text.split("\n")[prompt.opening.count("\n")] for prompt, reply in pairs]

    def scores(self, ranker_prompt: RankerPrompt, replies: Sequence[str], block: Any = None) -> np.ndarray:
        with torch.no_grad():
            return ((block or self.block)(self.states(ranker_prompt, replies)) @ self.yes_minus_no).cpu().numpy()

    def states(self, ranker_prompt: RankerPrompt, replies: Sequence[str]) -> torch.Tensor:
        """(replies, 2 × width): what enters the last block at the end of each reply's question."""
        prompt = ranker_prompt.prompt(ranker_prompt.lead_in)
        asked = repr((weights_key(self.model.name), prompt))
        found = {reply: self._states.get(asked + candidate(reply)) for reply in replies}
        if new := [reply for reply, state in found.items() if state is None]:
            start = self.model.prompt_ids(prompt)
            read = self._below.hidden_states(
                [start + self.model.text_ids(candidate(one)) for one in new], [1] * len(new)
            )
            found |= {reply: state.cpu().numpy().tobytes() for reply, state in zip(new, read, strict=True)}
            self._states.put((asked + candidate(reply), found[reply]) for reply in new)
        states = np.stack([np.frombuffer(found[reply], np.float32) for reply in replies])
        return torch.from_numpy(states).to(self.yes_minus_no.device)


# Exercises, made from other people's histories, that teach a small model the task's format.


@dataclass(frozen=True)
class SFTExample:
    ranker_prompt: RankerPrompt
    engagement: Engagement
    summary: str  # of what the prompt shows; "" where there is nothing to shorten
    shown: str
    target: tuple[float, ...] = ()  # each reply's chance of being the one liked


def likes(tags: Iterable[str]) -> str:
    *first, last = list(tags)[:TAGS_A_SUMMARY] or ["nothing in particular"]
    return f"they like {', '.join(first) + ' and ' if first else ''}{last}."


def make_sft_examples(people: Sequence[Person], steps: Sequence[str] = (), seed: int = 0) -> list[SFTExample]:
    """One for each later engagement. `steps` are generic chains of thought, for the model to get used to."""
    draw = random.Random(seed)
    sft_examples = [
        _sft_example(person, new, draw.choices(list(SHOWN), list(SHOWN.values()))[0], steps, draw)
        for person in people
        for new in person.later
        if new.is_rankable
    ]
    # One outcome is a noisy target. A logistic fit over all examples of a sort gives what such evidence is worth.
    for shown in SHOWN:
        places = [place for place, sft_example in enumerate(sft_examples) if sft_example.shown == shown]
        evidence = [_evidence(sft_examples[place]) for place in places]
        if places:
            outcomes = np.concatenate([sft_examples[place].engagement.liked for place in places])
            fit = LogisticRegression().fit(np.concatenate(evidence), outcomes)
        for place, rows in zip(places, evidence, strict=True):
            sft_examples[place] = replace(
                sft_examples[place], target=tuple(softmax(fit.decision_function(rows)).tolist())
            )
    return sft_examples


def _sft_example(person: Person, new: Engagement, shown: str, steps: Sequence[str], draw: random.Random) -> SFTExample:
    past = episodes_of(person.history)
    parts = [list(tally(part))[:TAGS_A_SUMMARY] for part in batched(past, EPISODES_A_SUMMARY, strict=False)][
        -SUMMARIES_A_SUMMARY:
    ]
    overall = likes(tag for tag, _ in Counter(tag for part in parts for tag in part).most_common())
    episodes = tuple(past[-draw.randint(2, EPISODES_A_SUMMARY) :]) if "episodes" in shown else ()
    profile, summary, thought = [overall] * ("profile" in shown), "", ""
    if shown == "summaries":
        profile, summary = [likes(part) for part in parts], overall
    elif episodes and not profile:
        summary = likes(tally(episodes))
    if "thought" in shown:
        about = f"the post is about {' and '.join(new.post_tags)}, and " * bool(new.post_tags)
        thought = f"{THINKING} {about}{likes(tally(past))}"
    elif "steps" in shown and steps:
        thought = draw.choice(steps)
    ranker_prompt = RankerPrompt(tuple(f"{SUMMARY} {line}" for line in profile), episodes, new.post, thought)
    return SFTExample(ranker_prompt, new, summary and f"{SUMMARY} {summary}", shown)


def _evidence(sft_example: SFTExample) -> np.ndarray:
    """(replies, 5): popularity, and how far a reply's tags are echoed by the post, episodes, profile and thought."""
    ranker_prompt, new = sft_example.ranker_prompt, sft_example.engagement
    votes, scale = tally(ranker_prompt.episodes), max(1, len(ranker_prompt.episodes)) ** 0.5
    liked_in_thought = ranker_prompt.thought.partition("they like")[2]
    rows = np.array([
        [
            popularity,
            sum(tag in new.post_tags for tag in tags),
            sum(votes.get(tag, 0) for tag in tags) / scale,
            sum(tag in line for tag in tags for line in ranker_prompt.profile) / max(1, len(ranker_prompt.profile)),
            sum(tag in liked_in_thought for tag in tags),
        ]
        for popularity, tags in zip(new.popularity, new.tags, strict=True)
    ])  # fmt: skip
    return rows - rows.mean(0)


# The shared model: tuned once on other people, then frozen as the starting point of every variant.


class SFTLoss(torch.nn.Module):
    """Three losses in one pass: rank the replies, know each one's tags, and write the summary and thought."""

    def __init__(self, model: LanguageModel, network: Any, tags: Sequence[str]) -> None:
        super().__init__()
        self.model, self.ids, self.network, self.tags = model, model.text_ids, network, tags
        self.name_or_path = model.name  # saved progress is found by it
        self.words = [self.ids(word)[0] for word in (*ANSWERS, *(f" {tag}" for tag in tags))]

    def forward(self, sft_example: SFTExample) -> torch.Tensor:
        ranker_prompt, new, head = (
            sft_example.ranker_prompt,
            sft_example.engagement,
            self.model.network.get_output_embeddings(),
        )
        prompt, lead_in = self.model.prompt_ids(ranker_prompt.prompt()), self.ids(ranker_prompt.lead_in)
        # The texts to write, each with the number of its tokens that are given.
        texts = [(self.ids(f"{sft_example.summary}\n"), 1)] * bool(sft_example.summary)
        texts += [(lead_in, len(self.ids(ranker_prompt.task)) + 1)] * ranker_prompt.thought.startswith(THINKING)
        tree = PrefixTree()  # with no prompt of its own, since this adapter reads every token
        nodes = [[tree.node((), prompt + lead_in + self.ids(candidate(reply))) for reply in new.replies]]
        nodes += [tree.lineage(tree.node((), prompt + ids))[len(prompt) + given - 1 : -1] for ids, given in texts]
        states = KVCache(self.network, tree).afresh(self.network, [node for part in nodes for node in part])
        replies, *written = states.split([len(part) for part in nodes])

        logits = replies.float() @ self.centred(head.weight).T
        scores, target = logits[:, 1] - logits[:, 0], logits.new_tensor(sft_example.target)
        ranking = torch.nn.functional.kl_div(scores.float().log_softmax(0), target, reduction="sum")
        tagged = logits.new_tensor([[tag in tags for tag in self.tags] for tags in new.tags])
        tagging = torch.nn.functional.binary_cross_entropy_with_logits(logits[:, 2:], tagged)

        writing = [
            cross_entropy(head(before).float(), before.new_tensor(ids[given:], dtype=torch.long))
            for before, (ids, given) in zip(written, texts, strict=True)
        ]
        return ranking + TAGGING * tagging + sum(writing)

    def centred(self, embeddings: torch.Tensor) -> torch.Tensor:
        """Measured from "no": logits share a large offset, which bfloat16 would round their differences into."""
        return embeddings[self.words].float() - embeddings[self.words[0]].float()


def tune_shared(
    model: LanguageModel,
    sft_examples: Sequence[SFTExample],
    folder: Path,
    schedule: Schedule,
    *,
    held_out: Sequence[SFTExample] = (),
    resume_in: Path | None = None,
) -> pd.DataFrame:
    """Train an adapter on one SFT example a step, save it in peft's format, and return the learning curve."""
    tags = sorted({tag for sft_example in sft_examples for tags in sft_example.engagement.tags for tag in tags})
    layers = layers_of((network := Layers(model)).decoder)
    taught = SFTLoss(model, add_lora(network, layers[len(layers) // 2 :], RANK, schedule.seed), tags)
    batches, checks = [[sft_example] for sft_example in sft_examples], [[sft_example] for sft_example in held_out]
    curve = train(taught, batches, lambda net, batch: net(*batch), schedule, held_out=checks, resume_in=resume_in)
    save_adapter(in_bfloat16(taught.network), folder)
    return curve

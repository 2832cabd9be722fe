"""Training problems: their right answers, rollouts on them, and supervised fine-tuning."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from random import Random
from typing import Any

import pandas as pd
import torch

from memlib.datasets import Question
from memlib.datasets.simulated import SimulatedUser, Truth, topics
from memlib.datasets.simulated.life import fill
from memlib.memory import Entry, Turn
from memlib.methods.salimory.policy import STORES, Decision, Policy, RolePrompt
from memlib.methods.salimory.roles import Decide, Note, Role, Stores, composing, filtering, linking, noting, play
from memlib.metrics import mentions
from memlib.models.encoder import Encoder
from memlib.models.training import Schedule, train

EPISODES_A_USER = 4
NOISE = 3  # turns that do not matter


# The right line for each ask, by a simulated user's truth.


def true_note(turn: Turn, truth: Truth) -> Note:
    """For a turn that matters: the thing liked or disliked, or the clause that tells the news."""
    topic, value = topics()[truth.topic or ""], truth.value or ""
    if truth.store == "preference":
        return Note(turn, "likes" if truth.polarity == 1 else "dislikes", value)
    clauses = (fill(phrase, value, truth.about or "") for phrase in (topic.claim, topic.change, *topic.hints))
    clause = max((clause for clause in clauses if clause in turn.text), key=len)
    words = max(re.findall(rf"(?:\bI (?:\w+ )?)?{re.escape(clause)}", turn.text), key=len)
    worry = "over" if truth.act == "resolve" else "worry" + " yesterday" * ("yesterday" in turn.text.lower())
    return Note(turn, "fact" if truth.store == "fact" else worry, words)


def is_sound(note: Note, truth: Truth) -> bool:
    """Whether the turn matters, and the note has its label and its value."""
    return truth.matters and note.label == true_note(note.turn, truth).label and mentions(note.words, truth.value or "")


def true_line(role_prompt: RolePrompt, truths: Mapping[str, Truth], question: Question) -> str | None:
    """None where an earlier stage has left no right answer, or none that the prompt gives away."""
    if role_prompt.step in ("keep", "note"):
        turn = role_prompt.about[0].turn
        if role_prompt.step == "keep":
            return "keep" if truths[turn.id].matters else "drop"
        return true_note(turn, truths[turn.id]).line if truths[turn.id].matters else None
    if role_prompt.step == "link":
        old, new = (truths[note.turn.id] for note in role_prompt.about)
        if old.topic != new.topic:
            return "add"
        if not all(is_sound(note, truths[note.turn.id]) for note in role_prompt.about):
            return None
        follows = role_prompt.about[0].turn.id in (new.replaces, new.repeats)
        return ("retire" if new.act == "update" else "merge") if follows else "add"
    note = role_prompt.about[1]
    truth = truths[note.turn.id]
    if note.turn.id in question.evidence or (truth.act == "resolve" and truth.replaces in question.evidence):
        return "use" if is_sound(note, truth) else None
    # A stale note, or a hard negative that was kept, looks just like the answer.
    is_lookalike = truth.topic in {truths[id].topic for id in question.evidence} or truth.value in question.rivals
    return None if is_lookalike else "skip"


# Short episodes to train on, cut from simulated users, and the policy's rollouts through them.


@dataclass(frozen=True)
class Episode:
    """A few of one user's turns, and one question."""

    turns: tuple[Turn, ...]
    question: Question
    truths: Mapping[str, Truth] = field(default_factory=dict, compare=False, repr=False)

    def right_line(self, role_prompt: RolePrompt) -> str | None:
        return true_line(role_prompt, self.truths, self.question)


@dataclass(frozen=True)
class Rollout:
    episode: Episode
    decisions: Sequence[Decision]
    held: Sequence[Entry]
    profile: Sequence[Entry]


def episode_for(user: SimulatedUser, question: Question, encoder: Encoder) -> Episode:
    """All that the user told on the question's topics, and on two that are easily confused with them, among noise."""
    rng, truths = Random(question.id), user.truths
    said = [turn for turn in user.turns if turn.role == "user"]
    notes = {turn.id: true_note(turn, truths[turn.id]).words for turn in said if truths[turn.id].matters}
    vectors = dict(zip(notes, encoder.encode(list(notes.values())), strict=True))
    topics = {truths[id].topic for id in question.evidence}
    # A long history puts the nearest wrong notes before the policy, so a short episode must hold them too.
    for cue in (encoder.encode([question.text])[0], vectors[(*notes, *question.evidence)[-1]]):
        others = {id: vector @ cue for id, vector in vectors.items() if truths[id].topic not in topics}
        topics |= {truths[id].topic for id in sorted(others, key=others.__getitem__)[-1:]}
    noise = [turn.id for turn in said if turn.id not in notes]
    noise.sort(key=lambda id: -0.3 * (truths[id].topic in topics) - rng.random())
    chosen = {id for id in notes if truths[id].topic in topics} | set(noise[:NOISE])
    return Episode(tuple(turn for turn in said if turn.id in chosen), question, truths)


def episodes_of(users: Sequence[SimulatedUser], encoder: Encoder) -> list[Episode]:
    asked = ((user, Random(user.user).sample(user.questions, EPISODES_A_USER)) for user in users)
    return [episode_for(user, question, encoder) for user, questions in asked for question in questions]


def _remembering(turns: Sequence[Turn], encoder: Encoder, kinds: Sequence[str]) -> Role[Stores]:
    notes, stores = (yield from noting((yield from filtering(turns)))), Stores(encoder.width, kinds)
    yield from linking(stores, dict(zip(notes, encoder.encode([note.words for note in notes]), strict=True)), {})
    return stores


def roll_out(
    decide: Decide, episodes: Sequence[Episode], encoder: Encoder, stores: Sequence[str] = STORES
) -> list[Rollout]:
    """Take each episode through the three roles, in one batch.

    Give an episode several times to get a group. Different questions on the same turns share one filing of them.
    """
    attempts = defaultdict[Episode, Iterator[int]](count)
    histories = [(next(attempts[one]), one.turns) for one in episodes]
    distinct = list(dict.fromkeys(histories))
    filed = dict(
        zip(distinct, play(decide, [_remembering(turns, encoder, stores) for _, turns in distinct]), strict=True)
    )
    filled, earlier = zip(*(filed[history] for history in histories), strict=True)
    queries = [one.question.text for one in episodes]
    composed = play(decide, list(map(composing, filled, queries, encoder.encode(queries), strict=True)))
    return [
        Rollout(episode, before + decisions, own.entries(), profile)
        for episode, own, before, (profile, decisions) in zip(episodes, filled, earlier, composed, strict=True)
    ]


def scripted_rollout(episode: Episode, encoder: Encoder, **lines: str) -> Rollout:
    """The truth plays all three roles, except at steps for which a line is given: keep="keep" keeps everything."""

    def line_for(role_prompt: RolePrompt) -> str:
        return (
            lines.get(role_prompt.step)
            or episode.right_line(role_prompt)
            or f"{role_prompt.options[0]} {role_prompt.quote}".strip()
        )

    return roll_out(lambda role_prompts: list(map(line_for, role_prompts)), [episode], encoder)[0]


# Teaching the policy from labelled episodes: the warm-up.


def labelled(episode: Episode, encoder: Encoder) -> list[Decision]:
    """The decisions of a rollout that makes no mistake."""
    return [one for one in scripted_rollout(episode, encoder).decisions if episode.right_line(one.prompt)]


def train_sft(
    policy: Policy, batches: Sequence[Sequence[Decision]], schedule: Schedule, held_out: Sequence[Decision] = ()
) -> pd.DataFrame:
    """Minimise −log p(line), in place, and return the learning curve."""

    def loss(network: Any, batch: Sequence[Decision]) -> torch.Tensor:
        return -torch.cat(policy.log_probs(batch, network=network)).sum() / len(batch)

    curve = train(policy.network, batches, loss, schedule, held_out=[held_out] if held_out else ())
    policy.mark_trained()
    return curve

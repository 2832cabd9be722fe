"""Short episodes to train on, cut from simulated users, and the policy's rollouts through them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from random import Random

from memlib.datasets.records import Question
from memlib.datasets.simulated import SimulatedUser, Truth
from memlib.memory import Entry, Turn
from memlib.methods.salimory.grammar import STORES, Ask, Decision
from memlib.methods.salimory.labels import true_line, true_note
from memlib.methods.salimory.roles import Decide, Role, composing, filtering, linking, noting, play
from memlib.methods.salimory.stores import Stores
from memlib.models.encoder import Encoder

EPISODES_A_USER = 4
NOISE = 3  # turns that do not matter


@dataclass(frozen=True)
class Episode:
    """A few of one user's turns, and one question."""

    turns: tuple[Turn, ...]
    question: Question
    truths: Mapping[str, Truth] = field(default_factory=dict, compare=False, repr=False)

    def right_line(self, ask: Ask) -> str | None:
        return true_line(ask, self.truths, self.question)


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

    def line_for(ask: Ask) -> str:
        return lines.get(ask.step) or episode.right_line(ask) or f"{ask.options[0]} {ask.quote}".strip()

    return roll_out(lambda asks: list(map(line_for, asks)), [episode], encoder)[0]

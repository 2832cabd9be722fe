"""What lessons 40 to 42 share: the users, the warm-up, each arm's training, and its scoring."""

import random
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import joblib
import pandas as pd

from memlib.datasets.records import Conversation
from memlib.datasets.simulated import simulate
from memlib.evaluation.harness import Trial, ask, evaluate
from memlib.evaluation.personalization import audit
from memlib.lessons.lesson import Lesson
from memlib.methods.salimory.credit import by_answer, by_stage
from memlib.methods.salimory.episodes import EPISODES_A_USER, Episode, Rollout, episodes_of, roll_out, scripted_rollout
from memlib.methods.salimory.grammar import STAGES, STORES, Decision
from memlib.methods.salimory.grpo import Recipe, reinforce
from memlib.methods.salimory.memory import SaliMory, profile_of
from memlib.methods.salimory.policy import SHIPPED_POLICY, Policy
from memlib.methods.salimory.rewards import COSTS, stage_terms, truth_reward
from memlib.methods.salimory.supervised import imitate, labelled
from memlib.models.reader import Reader
from memlib.models.training import Schedule
from memlib.models.trunk import Trunk
from memlib.sequences import chunks

Run = tuple[Path, pd.DataFrame]  # an adapter's folder, and its learning curve


class Study:
    data = "30 simulated test users"
    labelled_users, warm_up_steps = 12, 192
    batches, batch_episodes, learning_rate = 24, 16, 4e-4  # every arm's budget after the warm-up

    def __init__(self, lesson: Lesson, varied: bool = True) -> None:
        """`varied` is whether the training users speak in the larger bank of wordings."""
        self.lesson, self.encoder, self.varied = lesson, lesson.arms.encoder, varied
        self.trunk = Trunk(lesson.scale.policy_model, capacity=lesson.size(quick=40_000, full=300_000))
        self.reader = Reader(lesson.model(lesson.scale.reader_model))
        self.everyone = simulate(30, "test")
        self.users = self.everyone[: lesson.size(quick=2, full=None)]  # those who are scored now

    @cached_property
    def recipes(self) -> dict[str, Recipe]:
        free_noise = partial(truth_reward, costs=COSTS | {"keep": 0.0})
        return {
            "answer_only": Recipe(partial(by_answer, reader=self.reader)),
            "stage_wise": Recipe(by_stage),
            "salimory": Recipe(by_stage, branches=2),
            **{f"only_{stage}": Recipe(partial(by_stage, stages=[stage])) for stage in STAGES},
            "free_noise": Recipe(partial(by_stage, reward=free_noise, stages=["filter"])),
        }

    def policy(self, adapter: Path | None) -> Policy:
        return Policy(adapter, self.trunk)

    @cached_property
    def warm_up(self) -> Run:
        users, steps = self.lesson.size(quick=(1, 8), full=(self.labelled_users, self.warm_up_steps))
        schedule = Schedule(steps, check_every=steps // self.lesson.size(quick=1, full=12))

        def train(policy: Policy) -> pd.DataFrame:
            batches = _batches(episodes_of(simulate(users, varied=self.varied), self.encoder), 2)
            held_out = self._labelled(episodes_of(simulate(users, "dev"), self.encoder))
            return imitate(policy, list(map(self._labelled, batches)), schedule, held_out)

        return self._run("warm_up", self.policy(None), train, users, schedule)

    def trained(self, arm: str, seed: int = 0, *, batches: int | None = None) -> Run:
        """Train from the warm-up, or for a moment from the shipped weights. A seed sets the order and the samples."""
        policy = self.policy(self.warm_up[0] if self.lesson.is_live else SHIPPED_POLICY)
        count, size = self.lesson.size(quick=(2, 2), full=(batches or self.batches, self.batch_episodes))
        schedule, recipe = Schedule(2 * count, self.learning_rate, seed, repeats=2), self.recipes.get(arm)

        def train(policy: Policy) -> pd.DataFrame:
            unlabelled = simulate(self.labelled_users + count * size // EPISODES_A_USER, varied=self.varied)[
                self.labelled_users :
            ]
            batched = _batches(episodes_of(unlabelled, self.encoder), size)
            if arm == "more_supervised":
                return imitate(policy, list(map(self._labelled, batched)), schedule).drop(columns="held_out_loss")
            return reinforce(policy, batched, self.recipes[arm], schedule, self.encoder)

        settings = recipe and (recipe.samples, recipe.branches, recipe.temperature)
        folder, curve = self._run(f"{arm}-{seed}", policy, train, size, schedule, settings, COSTS)
        return folder, curve.assign(method=arm, seed=seed)

    def measure(self, method: str, adapter: Path | None, seed: int = 0, stores: Sequence[str] = STORES) -> pd.DataFrame:
        """A row for each test question, with the true term of each stage. All users go through the policy together."""
        policy = self.policy(adapter)
        rolling = partial(roll_out, policy.decide, encoder=self.encoder, stores=stores)
        return self._rows(partial(self._score, method, rolling), policy.name, stores).assign(method=method, seed=seed)

    def perfect(self) -> pd.DataFrame:
        """The ceiling that the search and the reader set."""
        rolling = partial(map, partial(scripted_rollout, encoder=self.encoder))
        return self._rows(partial(self._score, "perfect", rolling), "perfect")

    def baseline(self, method: str) -> pd.DataFrame:
        """Any method of the harness, on the same questions."""
        build = partial(self.lesson.arms.build, method, everyone=self.everyone)
        trials = (trial for user in self.users for trial in ask(build(user), user))
        return self._rows(lambda: audit(list(trials), self.reader, method), method, self.lesson.arms.writer)

    def transfer(self, adapter: Path, conversations: Sequence[Conversation]) -> pd.DataFrame:
        """`SaliMory` through the harness, on conversations that have no truths."""
        policy, asked = self.policy(adapter), [question.id for one in conversations for question in one.questions]
        make = partial(SaliMory, policy=policy, encoder=self.encoder)
        return self._rows(partial(evaluate, make, conversations, self.reader, name="salimory"), policy.name, asked)

    def settle(self, parts: Sequence[pd.DataFrame], **tolerances: float) -> pd.DataFrame:
        return self.lesson.settle("salimory", pd.concat(parts), self.data, (), **tolerances)

    def _score(self, method: str, rolling: Callable[[Sequence[Episode]], Iterable[Rollout]]) -> pd.DataFrame:
        asked = [(user, question) for user in self.users for question in user.questions]
        rollouts = list(rolling([Episode(user.turns, question, user.truths) for user, question in asked]))
        pairs = zip(asked, rollouts, strict=True)
        trials = [Trial(*case, profile_of(rollout.profile), rollout.held, 0, 0) for case, rollout in pairs]
        rows = audit(trials, self.reader, method).drop(columns="recall_seconds")
        return rows.join(pd.DataFrame(map(stage_terms, rollouts)))

    def _rows(self, score: Callable[[], pd.DataFrame], *settings: Any) -> pd.DataFrame:
        key = (*settings, self.reader.model.name, [user.user for user in self.users])
        return self.lesson.kept("salimory/rows", score, key)

    def _labelled(self, episodes: Sequence[Episode]) -> list[Decision]:
        return [decision for episode in episodes for decision in labelled(episode, self.encoder)]

    def _run(self, name: str, policy: Policy, train: Callable[[Policy], pd.DataFrame], *settings: Any) -> Run:
        key = (policy.name, settings, self.varied, self.lesson.cache.name)
        folder = self.lesson.folder(f"salimory/{name}-{joblib.hash(repr(key))[:8]}")

        def train_and_save() -> pd.DataFrame:
            curve = train(policy)
            policy.save(folder)
            return curve

        return folder, self.lesson.kept("salimory/curve", train_and_save, folder.name, is_stale=not folder.exists())


def _batches(episodes: Sequence[Episode], size: int) -> list[Sequence[Episode]]:
    shuffled = random.Random(0).sample(list(episodes), len(episodes))
    return chunks(shuffled, size)

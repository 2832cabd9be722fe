"""What lessons 30 to 32 share: for each source of data, its people, its shared model and their adapters."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from memlib.datasets.engagements.forum import simulate_forum
from memlib.datasets.engagements.movielens import load_movielens
from memlib.datasets.engagements.records import Engagement, Person
from memlib.evaluation.ranking import rank_people
from memlib.evaluation.results import recorded
from memlib.lessons.lesson import Lesson
from memlib.methods.prime.briefing import STEP_BY_STEP, Briefing
from memlib.methods.prime.drills import make_drills
from memlib.methods.prime.episodic import episodes_of
from memlib.methods.prime.ranker import SHIPPED_RANKER, Knowledge, Ranker
from memlib.methods.prime.semantic import Case, tune_personal
from memlib.methods.prime.shared import tune_shared
from memlib.models.adapters import merged
from memlib.models.language import LanguageModel
from memlib.models.training import Schedule


class Study:
    """The simulated forum."""

    name, data = "prime_forum", "40 simulated test posters"
    k, thought_posts, shared_steps = 4, 6, 1800  # episodes recalled; past posts thought about; drills
    # Steps and learning rates, chosen on the development split.
    training = {"ntp": (15, 5e-3), "cig": (15, 1e-3), "tft": (40, 1e-3), "dpo": (40, 1e-3), "simpo": (40, 1e-3)}
    training["thinking"] = (40, 2.5e-3)

    def __init__(self, lesson: Lesson) -> None:
        self.lesson, self.model = lesson, lesson.model(lesson.scale.ranker_model)
        self.everyone = self.load("test")
        self.people = self.everyone[: lesson.size(quick=1, full=None)]  # those who are scored now

    def load(self, split: str) -> Sequence[Person]:
        if split == "train":
            return simulate_forum(self.lesson.size(quick=60, full=self.shared_steps), split, later=1)
        return simulate_forum(40, split) if split == "test" else simulate_forum(16, split, later=1)

    @cached_property
    def taught(self) -> tuple[Path, pd.DataFrame]:
        """Train the shared adapter on other people: its folder, and its learning curve."""
        lesson, others = self.lesson, self.load("train")
        checks, folder = self.load("dev")[: lesson.size(quick=2, full=16)], lesson.folder(self.name)
        samples = others[: lesson.size(quick=2, full=48)]
        briefings = [Briefing((), tuple(episodes_of(one.history)[-2:]), one.later[0].post) for one in samples]
        drills = make_drills([*others, *checks], Ranker(self.model, lesson.arms.encoder).think(briefings, STEP_BY_STEP))
        schedule = Schedule(lesson.size(quick=6, full=self.shared_steps), check_every=100)
        training, held_out = drills[: -len(checks)], drills[-len(checks) :]
        return folder, tune_shared(
            self.model, training, folder, schedule, held_out=held_out, resume_in=lesson.resume_in
        )

    @cached_property
    def ranker(self) -> Ranker:
        return Ranker(self._shared_model(), self.lesson.arms.encoder)

    def _shared_model(self) -> LanguageModel:
        return merged(self.model, self.taught[0] if self.lesson.is_live else SHIPPED_RANKER)

    def episodic(self, person: Person, recall: str = "recent") -> Knowledge:
        return Knowledge(episodes_of(person.history), recall, self.k)

    def schedule(self, objective: str, seed: int = 0) -> Schedule:
        return Schedule(*self.training[objective], seed)

    def adapter(
        self, person: Person, objective: str = "tft", seed: int = 0, thoughts: Sequence[Case] = (), within: str = ""
    ) -> str | None:
        """The folder of this person's adapter, trained once for each setting. None if there is nothing to learn."""
        if not person.can_teach:
            return None
        schedule = self.schedule("thinking" if thoughts else objective, seed)
        return str(self._tuned(self.ranker, person.history, objective, schedule, thoughts, within=within))

    def _tuned(
        self, ranker: Ranker, history: Sequence[Engagement], objective: str, *settings: Any, within: str = ""
    ) -> Path:
        parent = Path(within) if within else self.lesson.cache / "adapters"
        folder = parent / joblib.hash(repr((ranker.model.name, history, objective, *settings)))
        if not (folder / "adapter_config.json").exists():
            tune_personal(ranker, history, objective, folder, *settings)
        return folder

    def measure(
        self,
        method: str,
        knowledge_of: Callable[[Person], Knowledge],
        seed: int = 0,
        *,
        people: Sequence[Person] = (),
        ranker: Ranker | None = None,
    ) -> pd.DataFrame:
        """One row for each later engagement, with the `tokens` that the model reads before a reply."""
        ranker, tokens = ranker or self.ranker, list[int]()

        def scorer(person: Person) -> list[np.ndarray]:
            ranked = ranker.rank(knowledge_of(person), person.later)
            told = [briefing for (briefing, _), new in zip(ranked, person.later, strict=True) if new.is_rankable]
            tokens.extend(len(self.model.prompt_ids(briefing.prompt(briefing.lead_in))) for briefing in told)
            return [scores for _, scores in ranked]

        return rank_people(method, people or self.people, scorer, seed).assign(tokens=tokens)

    def settle(self, parts: Sequence[pd.DataFrame], **tolerances: float) -> pd.DataFrame:
        return self.lesson.settle(self.name, pd.concat(parts), self.data, (), **tolerances)


class FilmStudy(Study):
    """MovieLens. Its shared model learns from public data, so it is not shipped, and is trained here."""

    name, data = "prime_movielens", "100 test users of MovieLens"
    k, thought_posts, shared_steps = 8, 2, 1500
    training = {"ntp": (15, 5e-3), "cig": (15, 1e-3), "tft": (20, 6e-4), "dpo": (20, 6e-4), "simpo": (20, 6e-4)}
    training["thinking"] = (20, 1.5e-3)

    def load(self, split: str) -> Sequence[Person]:
        return load_movielens(split)[: 8 if split == "dev" else None]

    def _shared_model(self) -> LanguageModel:
        """The drills show too few films for it to learn which go down well, so T-FT on all training users follows."""
        drilled = Ranker(merged(self.model, self.taught[0]), self.lesson.arms.encoder)
        ratings = [person.later[0] for person in self.load("train")[: self.lesson.size(quick=4, full=None)]]
        return merged(
            drilled.model, self._tuned(drilled, ratings, "tft", Schedule(self.lesson.size(quick=4, full=1000)), ())
        )

    @classmethod
    def rows(cls, lesson: Lesson, public_data: bool) -> tuple[pd.DataFrame, str]:
        """The rows to plot, and their caption. Without the data, they are the shipped records."""
        if public_data and lesson.is_live:
            return recorded(cls.name, lesson.results), "Live · MovieLens"
        return recorded(cls.name), "Recorded · MovieLens"

"""What the PRIME lessons share: their experiment, pictures and widgets."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import joblib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import softmax
from scipy.stats import rankdata

from memlib.datasets.engagements import Engagement, Person, load_movielens
from memlib.datasets.engagements.forum import AREAS, VALUES, simulate_forum
from memlib.evaluation.results import recorded
from memlib.evaluation.scores import rank_people
from memlib.lessons import Lesson
from memlib.lessons.panel import PictureWidget, html_text
from memlib.lessons.plots import GREEN, INK, PALE, canvas, colour_of, legend_beside, wrapped
from memlib.methods.prime.episodic import episodes_of, recall_episodes
from memlib.methods.prime.ranker import (
    SHIPPED_RANKER,
    STEP_BY_STEP,
    THINKING,
    Knowledge,
    Ranker,
    RankerPrompt,
    make_sft_examples,
    tune_shared,
)
from memlib.methods.prime.semantic import Case, tune_personal
from memlib.models.adapters import merged
from memlib.models.encoder import Encoder
from memlib.models.language import LanguageModel
from memlib.models.training import Schedule

# What lessons 30 to 32 share: for each source of data, its people, its shared model and their adapters.


class Study:
    """The simulated forum."""

    name = "prime_forum"
    k, thought_posts, shared_steps = 4, 6, 1800  # episodes recalled; past posts thought about; SFT examples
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
        ranker_prompts = [RankerPrompt((), tuple(episodes_of(one.history)[-2:]), one.later[0].post) for one in samples]
        model = lesson.model(self.model.name)  # its own, so that the untuned weights are freed afterwards
        sft_examples = make_sft_examples(
            [*others, *checks], Ranker(model, lesson.factory.encoder).think(ranker_prompts, STEP_BY_STEP)
        )
        schedule = Schedule(lesson.size(quick=6, full=self.shared_steps), check_every=100)
        training, held_out = sft_examples[: -len(checks)], sft_examples[-len(checks) :]
        return folder, tune_shared(model, training, folder, schedule, held_out=held_out, resume_in=lesson.resume_in)

    @cached_property
    def ranker(self) -> Ranker:
        return Ranker(self._shared_model(), self.lesson.factory.encoder)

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
            told = [
                ranker_prompt for (ranker_prompt, _), new in zip(ranked, person.later, strict=True) if new.is_rankable
            ]
            tokens.extend(
                len(self.model.prompt_ids(ranker_prompt.prompt(ranker_prompt.lead_in))) for ranker_prompt in told
            )
            return [scores for _, scores in ranked]

        return rank_people(method, people or self.people, scorer, seed).assign(tokens=tokens)

    def table(self, parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
        return self.lesson.table(self.name, pd.concat(parts))


class FilmStudy(Study):
    """MovieLens. Its shared model learns from public data, so it is not shipped, and is trained here."""

    name = "prime_movielens"
    k, thought_posts, shared_steps = 8, 2, 1500
    training = {"ntp": (15, 5e-3), "cig": (15, 1e-3), "tft": (20, 6e-4), "dpo": (20, 6e-4), "simpo": (20, 6e-4)}
    training["thinking"] = (20, 1.5e-3)

    def load(self, split: str) -> Sequence[Person]:
        return load_movielens(split)[: 8 if split == "dev" else None]

    def _shared_model(self) -> LanguageModel:
        """SFT shows it too few films to learn which go down well, so T-FT on all training users follows."""
        taught = Ranker(merged(self.model, self.taught[0]), self.lesson.factory.encoder)
        ratings = [person.later[0] for person in self.load("train")[: self.lesson.size(quick=4, full=None)]]
        adapter = self._tuned(taught, ratings, "tft", Schedule(self.lesson.size(quick=4, full=1000)), ())
        unloaded = self.lesson.model(taught.model.name)
        del taught  # or its weights would stay on the GPU beside the copy that is merged
        return merged(unloaded, adapter)

    @classmethod
    def rows(cls, lesson: Lesson, public_data: bool) -> tuple[pd.DataFrame, str]:
        """The rows to plot, and their caption. Without the data, they are the shipped records."""
        if public_data and lesson.is_live:
            return lesson.recorded(cls.name), "Live · MovieLens"
        return recorded(cls.name), "Recorded · MovieLens"


# The forum in pictures: a poster's drifting beliefs, and a ranking that moves as memories are switched.


def draw_drift(drift: float, k: int, encoder: Encoder) -> Figure:
    """One poster's beliefs in the area of their next post, and the weeks that each kind of recall looks at."""
    [poster] = simulate_forum(1, "dev", later=1, drift=drift)
    past, [new], area = episodes_of(poster.history), poster.later, poster.areas[-1]
    figure, [axes] = canvas(f"Beliefs about {AREAS[area]} life, at drift {drift:g}", "Live · a simulated poster")
    axes.plot(poster.beliefs[:, area], label=VALUES, lw=1.6)
    for height, mode, marker in ((-7.3, "recent", "s"), (-8.4, "relevant", "^")):
        weeks = [past.index(episode) for episode in recall_episodes(past, new, mode, k, encoder)]
        axes.plot(weeks, [height] * len(weeks), marker, color=colour_of(mode), mec=INK, label=f"recalled as {mode}")
    axes.axvline(len(past), color=INK, ls=":", label="the new post")
    axes.set(xlabel="Week", ylabel="Pull of a value (log-odds)", ylim=(-9, 8))
    legend_beside(axes)
    return figure


class DriftWidget(PictureWidget):
    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self.drift = widgets.SelectionSlider(options=[0, 0.01, 0.03, 0.1, 0.3, 1], value=0.01, description="Drift")
        self.k = widgets.IntSlider(4, 1, 12, description="Episodes")
        self.drift.continuous_update = self.k.continuous_update = False
        super().__init__([self.drift, self.k])

    def draw(self) -> tuple[Figure, str]:
        return draw_drift(self.drift.value, self.k.value, self.encoder), ""


def draw_ranking(new: Engagement, scores: np.ndarray, without_memory: np.ndarray | None = None) -> Figure:
    """The replies, best first. With `without_memory`, each also shows how many places it has moved."""
    order, chances = np.argsort(-scores, kind="stable"), softmax(scores)
    source = "Live · green: the reply that really won"
    figure, [axes] = canvas(wrapped(new.post, 90), source, size=(9, 1.3 + 0.27 * len(order)))
    bars = axes.barh(range(len(order)), chances[order], color=[GREEN if new.liked[at] else PALE for at in order])
    axes.set_yticks(range(len(order)), [wrapped(new.replies[at], 85) for at in order], parse_math=False)
    for label, at in zip(axes.get_yticklabels(), order, strict=True):
        if new.liked[at]:  # its bar may be too short to see
            label.set(color=GREEN, weight="bold")
    if without_memory is not None:
        moves = (rankdata(-without_memory, "ordinal") - rankdata(-scores, "ordinal"))[order]
        axes.bar_label(bars, [f"{'▲' if move > 0 else '▼'}{abs(move):.0f}" * bool(move) for move in moves], padding=4)
    axes.set(xlabel="The model's chance that it wins", xlim=(0, 1.12), xticks=[0, 0.5, 1])
    axes.invert_yaxis()
    return figure


class RankingWidget(PictureWidget):
    """`knowledge_of` gives all of a poster's memories. It is asked when they are first needed, and may train them."""

    def __init__(self, ranker: Ranker, people: Sequence[Person], knowledge_of: Callable[[Person], Knowledge]) -> None:
        self.ranker, self.knowledge_of, self._known = ranker, knowledge_of, dict[str, Knowledge]()
        self._people = {person.id: person for person in people}
        self.poster = widgets.Dropdown(options=list(self._people), description="Poster")
        self.post = widgets.BoundedIntText(1, min=1, max=len(people[0].later), description="Post")
        lenders = [("the poster", ""), *zip(self._people, self._people, strict=True)]
        self.lender = widgets.Dropdown(options=lenders, description="Memory of")
        self.recall = widgets.Dropdown(options=["recent", "relevant", "off"], description="Episodes")
        thinking = [("personal", THINKING), ("generic", STEP_BY_STEP), ("off", "")]
        self.thinking = widgets.Dropdown(options=thinking, description="Thinking")
        narrow = {"indent": False, "layout": {"width": "7em"}}
        self.adapter = widgets.Checkbox(True, description="Adapter", **narrow)
        self.profile = widgets.Checkbox(False, description="Profile", **narrow)
        self.told = widgets.HTML().add_class("memlib-told")
        super().__init__(
            [self.poster, self.post, self.lender], [self.recall, self.thinking, self.adapter, self.profile]
        )
        self.children = [*self.children, self.told]

    def _switched(self, lender: str) -> Knowledge:
        if lender not in self._known:
            self.status.value = html_text(f"Learning from {lender}'s history, which takes up to a minute …")
            self._known[lender] = self.knowledge_of(self._people[lender])
        whole = self._known[lender]
        recalled = (
            replace(whole, episodes=()) if self.recall.value == "off" else replace(whole, recall=self.recall.value)
        )
        adapter, profile = whole.adapter if self.adapter.value else None, whole.profile * self.profile.value
        thinker = whole.thinker if self.thinking.value == THINKING else None
        return replace(recalled, adapter=adapter, profile=profile, thinking=self.thinking.value, thinker=thinker)

    def draw(self) -> tuple[Figure, str]:
        later = self._people[self.poster.value].later
        new = later[min(self.post.value, len(later)) - 1]
        [(ranker_prompt, scores)] = self.ranker.rank(self._switched(self.lender.value or self.poster.value), [new])
        [(_, without_memory)] = self.ranker.rank(Knowledge(), [new])
        place, before = (rankdata(-one, "ordinal")[list(new.liked)].min() for one in (scores, without_memory))
        self.told.value = "<b>What the model reads before each reply</b>" + html_text(
            f"{ranker_prompt.memory}\n\n{ranker_prompt.lead_in}"
        )
        status = f"The winner is in place {place:.0f}. With no memory it is in place {before:.0f}."
        return draw_ranking(new, scores, without_memory), status

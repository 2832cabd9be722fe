"""The forum in pictures: a poster's drifting beliefs, and a ranking that moves as memories are switched."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import ipywidgets as widgets
import numpy as np
from matplotlib.figure import Figure
from scipy.special import softmax
from scipy.stats import rankdata

from memlib.datasets.engagements.forum import AREAS, VALUES, simulate_forum
from memlib.datasets.engagements.records import Engagement, Person
from memlib.lessons import markup
from memlib.lessons.look import GREEN, INK, PALE, canvas, colour_of, legend_beside, wrapped
from memlib.lessons.panel import PictureWidget
from memlib.methods.prime.briefing import STEP_BY_STEP, THINKING
from memlib.methods.prime.episodic import episodes_of, recall_episodes
from memlib.methods.prime.ranker import Knowledge, Ranker
from memlib.models.encoder import Encoder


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
            self.status.value = markup.text(f"Learning from {lender}'s history, which takes up to a minute …")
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
        [(briefing, scores)] = self.ranker.rank(self._switched(self.lender.value or self.poster.value), [new])
        [(_, without_memory)] = self.ranker.rank(Knowledge(), [new])
        place, before = (rankdata(-one, "ordinal")[list(new.liked)].min() for one in (scores, without_memory))
        self.told.value = "<b>What the model reads before each reply</b>" + markup.text(
            f"{briefing.memory}\n\n{briefing.lead_in}"
        )
        status = f"The winner is in place {place:.0f}. With no memory it is in place {before:.0f}."
        return draw_ranking(new, scores, without_memory), status

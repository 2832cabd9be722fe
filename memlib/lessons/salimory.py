"""What the SaliMory lessons share: their experiment, pictures and widgets."""

import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property, partial
from itertools import batched
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import joblib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from memlib.datasets import Conversation
from memlib.datasets.simulated import simulate
from memlib.evaluation.harness import Trial, ask, evaluate
from memlib.evaluation.scores import audit
from memlib.lessons import Lesson
from memlib.lessons.panel import Panel, PictureWidget, html_box, html_table, html_text
from memlib.lessons.plots import BLUE, GREEN, GREY, INK, ORANGE, canvas, colour_of, legend_beside, wrapped
from memlib.memory import Entry, MemlibError, Turn, spell_date
from memlib.methods.salimory import SaliMory, profile_of
from memlib.methods.salimory.episodes import (
    EPISODES_A_USER,
    Episode,
    Rollout,
    episodes_of,
    labelled,
    roll_out,
    scripted_rollout,
    train_sft,
)
from memlib.methods.salimory.grpo import COSTS, GRPOConfig, by_answer, by_stage, stage_terms, train_grpo, truth_reward
from memlib.methods.salimory.policy import SHIPPED_POLICY, STAGES, STORES, Decision, Policy
from memlib.metrics import paired_difference
from memlib.models.adapters import Trunk
from memlib.models.encoder import Encoder
from memlib.models.reader import Reader
from memlib.models.training import Schedule

Run = tuple[Path, pd.DataFrame]  # an adapter's folder, and its learning curve

CURVE_LABELS = {
    **{stage: f"True {stage} term (0 to 1)" for stage in STAGES},
    "no_spread": "Share of groups with no spread",
    "kept": "Share of turns kept",
    "kl": "KL (nats a token)",
    "clipped": "Share of tokens outside the clip",
}
WINDOW = 12

TITLES = dict(zip(STORES, ("Facts", "Preferences", "Working memory"), strict=True))
COLOURS = dict(zip(STORES, (BLUE, GREEN, ORANGE), strict=True))
SHOWN = 8  # entries of a store in the picture
HEADER = ("Role", "Reads", "Says")

MISTAKES = {
    "makes no mistake": {},
    "keeps everything": {"keep": "keep"},
    "drops everything": {"keep": "drop"},
    "never retires": {"link": "add"},
    "always retires": {"link": "retire"},
    "uses every note": {"use": "use"},
    "uses no note": {"use": "skip"},
}


# What lessons 40 to 42 share: the users, the warm-up, each variant's training, and its scoring.


class Study:
    labelled_users, warm_up_steps = 12, 192
    batches, batch_episodes, learning_rate = 24, 16, 4e-4  # every variant's budget after the warm-up

    def __init__(self, lesson: Lesson, varied: bool = True) -> None:
        """`varied` is whether the training users speak in the larger bank of wordings."""
        self.lesson, self.encoder, self.varied = lesson, lesson.factory.encoder, varied
        self.trunk = Trunk(lesson.scale.policy_model, gigabytes=lesson.size(quick=2, full=3))
        self.reader = Reader(lesson.model(lesson.scale.reader_model))
        self.everyone = simulate(30, "test")
        self.users = self.everyone[: lesson.size(quick=2, full=None)]  # those who are scored now

    @cached_property
    def configs(self) -> dict[str, GRPOConfig]:
        free_noise = partial(truth_reward, costs=COSTS | {"keep": 0.0})
        return {
            "answer_only": GRPOConfig(partial(by_answer, reader=self.reader)),
            "stage_wise": GRPOConfig(by_stage),
            "salimory": GRPOConfig(by_stage, branches=2),
            **{f"only_{stage}": GRPOConfig(partial(by_stage, stages=[stage])) for stage in STAGES},
            "free_noise": GRPOConfig(partial(by_stage, reward=free_noise, stages=["filter"])),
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
            return train_sft(policy, list(map(self._labelled, batches)), schedule, held_out)

        return self._run("warm_up", self.policy(None), train, users, schedule)

    def trained(self, variant: str, seed: int = 0, *, batches: int | None = None) -> Run:
        """Train from the warm-up, or for a moment from the shipped weights. A seed sets the order and the samples."""
        policy = self.policy(self.warm_up[0] if self.lesson.is_live else SHIPPED_POLICY)
        count, size = self.lesson.size(quick=(2, 2), full=(batches or self.batches, self.batch_episodes))
        schedule, config = Schedule(2 * count, self.learning_rate, seed, repeats=2), self.configs.get(variant)

        def train(policy: Policy) -> pd.DataFrame:
            unlabelled = simulate(self.labelled_users + count * size // EPISODES_A_USER, varied=self.varied)[
                self.labelled_users :
            ]
            batched = _batches(episodes_of(unlabelled, self.encoder), size)
            if variant == "more_supervised":
                return train_sft(policy, list(map(self._labelled, batched)), schedule).drop(columns="held_out_loss")
            return train_grpo(policy, batched, self.configs[variant], schedule, self.encoder)

        settings = config and (config.samples, config.branches, config.temperature)
        folder, curve = self._run(f"{variant}-{seed}", policy, train, size, schedule, settings, COSTS)
        return folder, curve.assign(method=variant, seed=seed)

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
        build = partial(self.lesson.factory.build, method, everyone=self.everyone)
        trials = (trial for user in self.users for trial in ask(build(user), user))
        return self._rows(lambda: audit(list(trials), self.reader, method), method, self.lesson.factory.writer)

    def transfer(self, adapter: Path, conversations: Sequence[Conversation]) -> pd.DataFrame:
        """`SaliMory` through the harness, on conversations that have no truths."""
        policy, asked = self.policy(adapter), [question.id for one in conversations for question in one.questions]
        make = partial(SaliMory, policy=policy, encoder=self.encoder)
        return self._rows(partial(evaluate, make, conversations, self.reader, name="salimory"), policy.name, asked)

    def table(self, parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
        return self.lesson.table("salimory", pd.concat(parts))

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
    return list(batched(shuffled, size, strict=False))


# Pictures of credit assignment: learning by stage, and which reward moves which stage.


def reward_curves(curves: pd.DataFrame, columns: Sequence[str], title: str, source: str) -> Figure:
    """A panel for each column. A line is a method's mean over seeds, and its band their range."""
    source += f" · means of {WINDOW} steps" + " · bands: range of the seeds" * (curves["seed"].nunique() > 1)
    figure, panels = canvas(title, source, len(columns))
    for axes, column in zip(panels, columns, strict=True):
        for method, own in curves.groupby("method", sort=False):
            smooth = own.pivot(index="step", columns="seed", values=column).rolling(WINDOW, 1, center=True).mean()
            axes.plot(smooth.mean(axis=1), color=colour_of(str(method)), label=method)
            axes.fill_between(
                smooth.index, smooth.min(axis=1), smooth.max(axis=1), color=colour_of(str(method)), alpha=0.15, lw=0
            )
        axes.set(xlabel="Step", ylabel=CURVE_LABELS[column])
    legend_beside(panels[-1])
    return figure


def reward_matrix(rows: pd.DataFrame, variants: Mapping[str, str], start: str, source: str) -> Figure:
    """How each stage's term moves from `start`, for variants that were each paid for one stage."""
    by_user = rows.groupby(["method", "user"], as_index=False)[list(STAGES)].mean().assign(question="all")
    changes = [[paired_difference(by_user, stage, variant, start) for stage in STAGES] for variant in variants.values()]
    points = [[100 * change.mean for change in row] for row in changes]
    title, reach = "Which reward moves which stage?", 1.6 * max(abs(value) for row in points for value in row) or 1
    figure, [axes] = canvas(title, f"{source} · points of the true term, with 95% intervals over users", size=(7, 3.6))
    axes.imshow(points, "RdBu", vmin=-reach, vmax=reach, aspect="auto")
    for y, row in enumerate(changes):
        for x, change in enumerate(row):
            text = f"{100 * change.mean:+.1f}\n[{100 * change.low:+.1f}, {100 * change.high:+.1f}]"
            axes.text(x, y, text, ha="center", va="center")
    axes.set(xticks=range(len(STAGES)), xticklabels=STAGES, xlabel="The stage that is measured")
    axes.set(yticks=range(len(variants)), yticklabels=list(variants), ylabel="The stage that is rewarded")
    return figure


# Stepping through a conversation with SaliMory: each decision, and the three stores after it.


@dataclass(frozen=True)
class Step:
    turn: Turn
    decisions: Sequence[Decision]
    entries: Sequence[Entry]


def step(memory: SaliMory, turn: Turn) -> Step:
    memory.observe([turn])
    return Step(turn, list(memory.decisions), memory.entries(now=turn.time))


def describe(decision: Decision) -> tuple[str, str, str]:
    """The role, the last line of its prompt, and what it said."""
    return decision.prompt.stage, decision.prompt.text.rpartition("\n")[2], decision.line


def _line(entry: Entry) -> str:
    return entry.text.partition(": ")[2] + f" ({entry.status})" * (entry.status != "active")


def draw_stores(entries: Sequence[Entry], title: str) -> Figure:
    """The latest entries of each store. Those that can no longer be recalled are grey."""
    figure, panels = canvas(wrapped(title, 95), f"Live · the latest {SHOWN} entries of each store", 3, (9, 4))
    for axes, store in zip(panels, STORES, strict=True):
        axes.set(xlim=(0, 1), ylim=(SHOWN - 0.5, -0.5))
        axes.set_axis_off()
        axes.set_title(TITLES[store], loc="left", color=COLOURS[store], weight="bold")
        for place, entry in enumerate([entry for entry in entries if entry.kind == store][-SHOWN:]):
            ink, edge = (INK, COLOURS[store]) if entry.status == "active" else (GREY, GREY)
            box = {"boxstyle": "round,pad=0.3", "fc": "white", "ec": edge, "ls": "-" if ink == INK else ":"}
            axes.text(
                0.02, place, wrapped(_line(entry), 46, 2), size=8, va="center", color=ink, bbox=box, parse_math=False
            )
    return figure


def _stores_html(current: Step) -> str:
    def card(entry: Entry) -> str:
        colour = COLOURS[entry.kind] if entry.status == "active" else GREY
        style = f"border-left:4px solid {colour};padding:2px 6px;margin:3px 0;"
        style += "font-weight:bold;" * (current.turn.id in entry.sources) + "opacity:0.55;" * (entry.status != "active")
        return html_box(html_text(_line(entry)), style)

    def column(store: str) -> str:
        cards = "".join(card(entry) for entry in reversed(current.entries) if entry.kind == store)
        return html_box(f"<b>{TITLES[store]}</b>{cards}", "flex:1;max-height:320px;overflow:auto")

    return html_box("".join(map(column, STORES)), "display:flex;gap:10px")


class StoresWidget(Panel):
    """Take the conversation's next turn, or type one yourself. The slider goes back over what has been said."""

    def __init__(self, memory: SaliMory, turns: Iterable[Turn]) -> None:
        self.memory, self.steps = memory, list[Step]()
        self._waiting = [turn for turn in turns if turn.role == "user"][::-1]
        if not self._waiting:
            raise MemlibError("The widget needs at least one turn by a user to start from.")
        self.next = widgets.Button(description="Next turn", button_style="primary")
        self.slider = widgets.IntSlider(1, 1, 1, description="Turn")
        self.typed, self.query = (
            widgets.Text(placeholder=hint, continuous_update=False, layout={"width": "48%"})
            for hint in ("Say something, and press Enter", "Ask something, and press Enter")
        )
        self.decisions, self.stores, self.profile = (widgets.HTML() for _ in range(3))
        self.stores.add_class("memlib-stores")
        self.profile.add_class("memlib-profile")
        self.on([self.next], self.advance)
        self.on([self.typed], self._say)
        self.on([self.query], self._compose)
        self.on([self.slider], self._show)
        self.advance()
        controls = [widgets.HBox([self.next, self.slider]), widgets.HBox([self.typed, self.query])]
        super().__init__([*controls, self.status, self.decisions, self.stores, self.profile])

    def advance(self) -> None:
        if self._waiting:
            self._take(self._waiting[-1])
            self._waiting.pop()
        self.next.disabled = not self._waiting

    def _say(self) -> None:
        if text := self.typed.value.strip():
            last = self.steps[-1].turn
            self._take(Turn(f"typed-{len(self.steps)}", last.speaker, text, last.time + timedelta(milliseconds=1)))
            self.typed.value = ""

    def _take(self, turn: Turn) -> None:
        self.steps.append(step(self.memory, turn))
        self.slider.max = len(self.steps)
        self.slider.value = len(self.steps)
        self._show()

    @property
    def _now(self) -> datetime:
        return self.steps[self.slider.value - 1].turn.time

    def _show(self) -> None:
        current = self.steps[self.slider.value - 1]
        said = html_text(f"{spell_date(current.turn.time)} · {current.turn.line}")
        self.decisions.value = said + html_table(HEADER, map(describe, current.decisions))
        self.stores.value, self.profile.value = _stores_html(current), ""

    def _compose(self) -> None:
        if not self.query.value.strip():
            return
        profile = self.memory.recall(self.query.value, now=self._now).context
        table = html_table(HEADER, map(describe, self.memory.decisions))
        self.profile.value, self.query.value = table + html_text(f"The profile:\n{profile}"), ""


# Two rollouts with mistakes of the reader's choosing, and how each kind of reward shares out the blame.


def draw_credit(group: Sequence[Rollout], names: Sequence[str], reader: Reader) -> Figure:
    """For two rollouts, the advantage that each stage's lines are given."""
    figure, panels = canvas("Who is praised, and who is blamed?", "Live · scripted rollouts", 2, (9, 3), sharey=True)
    schemes = {"Reward on the answer": by_answer([group], reader), "Stage-wise reward": by_stage([group])}
    for axes, (title, [credits]) in zip(panels, schemes.items(), strict=True):
        for shift, colour, name, rollout in zip((-0.2, 0.2), (BLUE, ORANGE), names, group, strict=True):
            own = set(map(id, rollout.decisions))  # two rollouts may write equal lines
            given = {one.prompt.stage: advantage for one, advantage in credits if id(one) in own}
            bars = axes.bar(
                np.arange(3) + shift, [given.get(stage, 0) for stage in STAGES], 0.4, color=colour, label=name
            )
            axes.bar_label(bars, fmt="%.2f", size=9, padding=3)
        axes.axhline(0, color=GREY, lw=0.8)
        axes.set(title=title, xticks=range(3), xticklabels=STAGES, xlabel="Stage", ylim=(-1.1, 1.1))
    panels[0].set_ylabel("Advantage")
    legend_beside(panels[1])
    return figure


class CreditWidget(PictureWidget):
    def __init__(self, episode: Episode, reader: Reader, encoder: Encoder) -> None:
        self._episode, self._reader, self._encoder = episode, reader, encoder
        self.choices = [
            widgets.Dropdown(options=list(MISTAKES), value=mistake, description=f"Rollout {letter}")
            for letter, mistake in (("A", "uses no note"), ("B", "keeps everything"))
        ]
        super().__init__(self.choices)

    def draw(self) -> tuple[Figure, str]:
        group = [scripted_rollout(self._episode, self._encoder, **MISTAKES[one.value]) for one in self.choices]
        names = [f"{letter} {one.value}" for letter, one in zip("AB", self.choices, strict=True)]
        return draw_credit(group, names, self._reader), ""


# Following one question's evidence through SaliMory's stages.


def _verdict(decision: Decision, right: str | None) -> str:
    if right is None:
        return "none that this prompt shows"
    return "✓" if right == decision.line else f"✗ {right}"


def trace(rollout: Rollout) -> pd.DataFrame:
    """The decisions about the question's evidence, or about what it replaced, and those that made the profile."""
    episode = rollout.episode
    followed = {*episode.question.evidence, *(episode.truths[id].replaces for id in episode.question.evidence)}
    rows = [
        (*describe(one), _verdict(one, episode.right_line(one.prompt)))
        for one in rollout.decisions
        if one.prompt.step == "use" or any(subject.turn.id in followed for subject in one.prompt.about)
    ]
    return pd.DataFrame(rows, columns=[*HEADER, "Right line"])


class FaultWidget(Panel):
    def __init__(self, rollouts: Sequence[Rollout]) -> None:
        options = [(one.episode.question.text, place) for place, one in enumerate(rollouts)]
        self.question = widgets.Dropdown(options=options, description="Question", layout={"width": "600px"})
        self._rollouts, self.table = rollouts, widgets.HTML()
        self.on([self.question], self._show)
        self._show()
        super().__init__([self.question, self.status, self.table])

    def _show(self) -> None:
        rollout = self._rollouts[self.question.value]
        truth, rows = rollout.episode.question.answer or "it was never said", trace(rollout)
        self.table.value = html_text(f"The truth: {truth}") + html_table(list(rows), rows.to_numpy().tolist())

"""Pictures and widgets for the last three lessons."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from pathlib import Path

import ipywidgets as widgets
import numpy as np
import pandas as pd
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from memlib.chat import Chat
from memlib.datasets import Conversation, Question
from memlib.datasets.chats import import_chats
from memlib.evaluation.harness import Trial, ask
from memlib.lessons.chat import ChatWidget
from memlib.lessons.memorybank import days_since, draw_decay_map, history_of
from memlib.lessons.panel import Panel, PictureWidget, html_table, html_text
from memlib.lessons.plots import BLUE, GREEN, INK, ORANGE, PALE, PINK, RED, SKY, canvas, legend_beside, png, wrapped
from memlib.lessons.studies import STEPS, Contest
from memlib.memory import MemlibError, Memory, Turn, instant, present, spell_date
from memlib.methods import Method, MethodFactory
from memlib.methods.hybrid import Hybrid
from memlib.methods.memorybank import Forgetting, MemoryBank, replay
from memlib.methods.preflstm import PreferenceFilter
from memlib.models.encoder import is_latin
from memlib.models.language import LanguageModel
from memlib.models.reader import CHAT, Reader
from memlib.paths import private_folder
from memlib.store import Store

COLOURS = dict(zip(STEPS, (BLUE, SKY, GREEN, ORANGE, RED, PINK), strict=True))
SHOWN = 5

REASONS = {
    "never stored": "No entry was made from the evidence, so no search could find it.",
    "retired or forgotten": "The evidence was stored, and then faded or was retired.",
    "not retrieved": "The memory holds the evidence, but it did not reach the prompt.",
    "misread": "The evidence was in the prompt. The reader missed it, or preferred something beside it.",
}
INVENTED = "It was never said, and the reader answered all the same."

TURNS_FILTERED, TURNS_REPLAYED, DAYS_REPLAYED = 500, 200, 90

NAMED = ("hybrid", "hybrid_reranked", "dense", "memorybank", "preflstm", "prime", "salimory", "recent")
ORDERS = {"as the file shows": "", "day first": "dmy", "month first": "mdy", "year first": "ymd"}


# Why `Hybrid` ranks a turn where it does: each group of signals' share of its score.


def draw_signals(memory: Hybrid, query: str, now: datetime, steps: Collection[str] = tuple(STEPS)) -> Figure:
    found = memory.shortlist(query, now=now)
    verdict = "enough to recall" if found.fit >= memory.least_fit else "too low, so nothing is recalled"
    figure, [axes] = canvas(wrapped(query, 85), f"Live · the fit is {found.fit:.2f}: {verdict}", size=(9, 4.2))
    axes.set(xlabel="Score (the black mark is the sum)", yticks=[], ylim=(SHOWN - 0.5, -0.6))
    if not len(found.rows) or not steps:
        return figure
    shares = {step: sum(memory.weights.get(name, 0) * found.signals[name] for name in STEPS[step]) for step in steps}
    totals = np.sum(list(shares.values()), 0)
    best = np.argsort(-totals)[:SHOWN]
    places, (below, above) = np.arange(len(best)) + 0.25, np.zeros((2, len(best)))
    for step, values in shares.items():
        share = np.asarray(values)[best]
        axes.barh(places, share, 0.25, np.where(share < 0, below, above), color=COLOURS[step], label=step)
        below, above = below + share.clip(None, 0), above + share.clip(0)
    axes.plot(totals[best], places, "|", color=INK, ms=16, mew=2)
    for place, row in zip(places, found.rows[best], strict=True):
        line = wrapped(memory.history.entries[row].line, 112, 2)
        axes.text(
            0.005, place - 0.16, line, va="bottom", size=8, transform=axes.get_yaxis_transform(), parse_math=False
        )
    legend_beside(axes)
    return figure


class SignalWidget(PictureWidget):
    def __init__(self, memory: Hybrid, query: str, now: datetime) -> None:
        self._memory, self._now = memory, now
        self.query = widgets.Text(query, description="Question", continuous_update=False, layout={"width": "700px"})
        self.steps = [
            widgets.Checkbox(True, description=step, indent=False, layout={"width": "110px"}) for step in STEPS
        ]
        super().__init__([self.query], self.steps)

    def draw(self) -> tuple[Figure, str]:
        steps = [box.description for box in self.steps if box.value]
        return draw_signals(
            self._memory, self.query.value, self._now, steps
        ), "" if steps else "Tick at least one step."


# One question put to two methods, and for a wrong answer the stage that lost the evidence.


class Arena:
    """Each method reads the history once, when it is first asked."""

    def __init__(self, contest: Contest, conversation: Conversation) -> None:
        self.contest, self.conversation = contest, conversation
        self._memories: dict[str, Memory] = {}

    def duel(self, question: Question, *methods: str) -> pd.DataFrame:
        """A column for each method."""
        return pd.DataFrame({method: self._explain(self._ask(method, question), method) for method in methods})

    def _ask(self, method: str, question: Question) -> Trial:
        if method not in self._memories:
            self._memories[method] = self.contest.build(method, self.conversation)
        return ask(self._memories[method], replace(self.conversation, questions=(question,)))[0]

    def _explain(self, trial: Trial, method: str) -> dict[str, str]:
        row, question = self.contest.grade([trial], method).iloc[0], trial.question
        if pd.isna(row["correct"]):
            verdict = "Not scored: the truth is not known."
        elif row["correct"]:
            verdict = "Right."
        elif question.answer is None:
            verdict = f"Wrong. {INVENTED}"
        else:
            verdict = f"Wrong: {row['failure']}. {REASONS[row['failure']]}" if row["failure"] else "Wrong."
        marked = [
            "★ " * (not set(entry.sources).isdisjoint(question.evidence)) + entry.line for entry in trial.recall.entries
        ]
        if not trial.recall.context and trial.recall.soft_prompt is None:
            marked = [f"(not in the prompt) {line}" for line in marked]
        ranked = {f"Recalled {place}": line for place, line in enumerate([*marked, "", "", ""][:3], start=1)}
        return {"Answer": row["answer"], "Verdict": verdict, "Prompt tokens": str(row["tokens"])} | ranked


class ArenaWidget(Panel):
    def __init__(self, arena: Arena, methods: Sequence[str]) -> None:
        self._arena, self.result = arena, widgets.HTML().add_class("memlib-arena")
        questions, wide = [(one.text, one) for one in arena.conversation.questions], {"width": "600px"}
        self.question = widgets.Dropdown(options=questions, description="Question", layout=wide)
        self.own = widgets.Text(placeholder="or type your own", description=" ", layout=wide)
        self.left = widgets.Dropdown(options=methods, value=methods[0], description="Method")
        self.right = widgets.Dropdown(options=methods, value=methods[1], description="Against")
        self.go = widgets.Button(description="Ask both", button_style="primary")
        self.on([self.go], self.show, "Thinking… Summaries take a minute the first time.")
        super().__init__(
            [self.question, self.own, widgets.HBox([self.left, self.right, self.go]), self.status, self.result]
        )

    def show(self) -> None:
        question = self.question.value
        if self.own.value.strip():
            question = Question("own", self.own.value, question.time, "own", "")
        self.result.value = ""
        table = self._arena.duel(question, self.left.value, self.right.value)
        said = [turn.line for turn in self._arena.conversation.turns if turn.id in question.evidence]
        truth = [f"The truth: {question.answer or 'it was never said'}"] * (question.answer != "")
        heading = html_text("\n".join([*truth, *(f"★ {line}" for line in said)]))
        self.result.value = heading + html_table(["", *table], table.reset_index().to_numpy().tolist())


# Three views of a person's own turns: when they talked, what they like, and what would have faded.


def draw_timeline(turns: Sequence[Turn]) -> Figure:
    figure, [axes] = canvas("When you talked", f"Live · {len(turns):,} turns", size=(9, 2.8))
    days = [turn.time.date() for turn in turns]
    span = (max(days) - min(days)).days + 1
    width = 1 if span < 120 else 7 if span < 1000 else 30
    edges = [min(days) + timedelta(days=day) for day in range(0, span + width, width)]
    by_role = [[turn.time.date() for turn in turns if turn.role == role] for role in ("user", "assistant")]
    axes.hist(by_role, edges, stacked=True, color=[BLUE, PALE], label=["people", "assistant"], lw=0)
    axes.xaxis.set(major_locator=(ticks := AutoDateLocator()), major_formatter=ConciseDateFormatter(ticks))
    axes.set(xlabel="Date", ylabel="Turns a day" if width == 1 else f"Turns in {width} days")
    legend_beside(axes)
    return figure


def preferences(turns: Sequence[Turn], the_filter: PreferenceFilter) -> pd.DataFrame:
    """What Pref-LSTM's filter finds in the latest turns, surest first. It reads English only."""
    own = [turn for turn in turns if turn.role == "user" and is_latin(turn.text)][-TURNS_FILTERED:]
    verdicts = sorted(
        zip(the_filter.read([turn.text for turn in own]), own, strict=True), key=lambda pair: -pair[0].probability
    )
    rows = [
        (
            spell_date(turn.time),
            ", ".join(f"{'likes' if sign > 0 else 'dislikes'} {thing}" for thing, sign in verdict.things),
            wrapped(turn.line, 160),
            turn.id,
        )
        for verdict, turn in verdicts
        if verdict.probability >= 0.5
    ]
    return pd.DataFrame(rows, columns=["Date", "Found", "Said", "Id"])


def draw_own_decay(turns: Sequence[Turn]) -> Figure:
    """The latest turns, replayed through a MemoryBank that is then thrown away. The most recalled are quoted."""
    latest = [turn for turn in turns[-TURNS_REPLAYED:] if days_since(turn.time, turns[-1].time) < DAYS_REPLAYED]
    if not (latest := [turn for turn in latest if is_latin(turn.text)]):
        raise MemlibError("The decay map reads English only.")
    start, bank = (
        min((turn.time for turn in latest), key=instant),
        MemoryBank(forgetting=Forgetting(threshold=0.05, unit=timedelta(days=3))),
    )
    replay(bank, latest)
    history = history_of(bank, Conversation("you", tuple(latest), ()), start)
    history["asked_about"] = history.index.isin(history["strength"].nlargest(20).index)
    days, source = int(days_since(start, latest[-1].time)) + 4, f"Live · {len(latest)} turns from {spell_date(start)}"
    return draw_decay_map(history, bank.forgetting, days, "What MemoryBank would let fade", source)


# Importing your own chats, and looking at them, without a word of them reaching the notebook's file.


class OwnChats(Panel):
    """`methods` adds your own classes to the menu, by name. The store is made by the first import."""

    def __init__(self, store: Path, model: str, methods: Mapping[str, Method] | None = None) -> None:
        self._store, self._factory = Path(store), MethodFactory(model, remember=False)
        self._methods: dict[str, Method] = {name: name for name in NAMED} | dict(methods or {})
        self._opened: dict[str, Memory] = {}
        self.upload = widgets.FileUpload(description="Upload", layout={"width": "130px"})
        self.path = widgets.Text(placeholder="or, over 9 MB, the file's path", layout={"width": "260px"})
        self.order = widgets.Dropdown(options=ORDERS, description="Dates", layout={"width": "240px"})
        self.encoding = widgets.Text(placeholder="Encoding, if not Unicode", layout={"width": "180px"})
        self.load = widgets.Button(description="Import", button_style="primary")
        self.method = widgets.Dropdown(options=list(self._methods), description="Method")
        self.query = widgets.Text(placeholder="Search your chats", continuous_update=False, layout={"width": "420px"})
        self.view = widgets.ToggleButtons(options=["Timeline", "Preferences", "Decay map", "Search", "Chat"])
        self.zone = widgets.Text(placeholder="Time zone, if not this one", layout={"width": "180px"})
        self.ids = widgets.Text(placeholder="Ids of turns to erase", layout={"width": "420px"})
        self.erase = widgets.Button(description="Erase", button_style="danger")
        self.panel = widgets.VBox().add_class("memlib-own")
        self.status.add_class("memlib-report")
        self.upload.observe(
            lambda _: self.attempt(self._import_upload, "Importing…") if self.upload.value else None, "value"
        )
        self.on([self.load], self._import_again, "Importing…")
        self.on([self.erase], self._erase, "Erasing…")
        self.on([self.view, self.method, self.query], self._refresh, "Working…")
        self.attempt(self._refresh)
        sources = widgets.HBox([self.upload, self.path, self.order, self.encoding, self.zone, self.load])
        sources.layout.flex_flow = "row wrap"
        super().__init__([sources, self.status, self.view, self.panel, widgets.HBox([self.ids, self.erase])])

    def _import_again(self) -> str:
        """The path, or else the last upload, which may have needed an option."""
        if path := self.path.value.strip(" '\""):
            return self._import(Path(path))
        return self._import_upload() if self.upload.value else "Upload a file, or give its path."

    def _import_upload(self) -> str:
        [uploaded] = self.upload.value
        with private_folder() as folder:
            file = Path(folder) / Path(uploaded["name"]).name
            file.write_bytes(uploaded["content"])
            try:
                report = self._import(file)
            except MemlibError as error:
                raise MemlibError(str(error).replace(str(file), file.name)) from error
        self.upload.value = ()  # so that the same file can be chosen again
        return report

    def _import(self, file: Path) -> str:
        self._store.parent.mkdir(0o700, parents=True, exist_ok=True)
        encoding, zone = self.encoding.value.strip() or None, self.zone.value.strip() or None
        return self._after(
            import_chats(file, self._store, date_order=self.order.value or None, encoding=encoding, timezone=zone)
        )

    def _erase(self) -> str:
        if not self._store.exists() or not (typed := self.ids.value.strip()):
            raise MemlibError("Give a turn's id. Search shows one beside each result.")
        store = Store(self._store)
        ids = [typed] if store.holds([typed]) else typed.replace(",", " ").split()
        if unknown := [id for id in ids if not store.holds([id])]:
            raise MemlibError(f"There is no turn {unknown[0]!r}. Nothing was erased.")
        erasure, self.ids.value = store.forget(ids), ""
        self._opened.clear()
        return self._after(erasure)

    def _after(self, change: object) -> str:
        """Redraw. The change is reported even if the view then fails."""
        try:
            self._refresh()
        except MemlibError as error:
            return f"{change}\n{error}"
        return str(change)

    def _refresh(self) -> None:
        self.panel.children = [self.method] if self.view.value in ("Search", "Chat") else []
        self.panel.children = self._panel()

    def _panel(self) -> list[widgets.Widget]:
        turns: list[Turn] = Store(self._store).turns() if self._store.exists() else []
        if not turns:
            return [widgets.HTML(html_text("Nothing is imported yet."))]
        if self.view.value in ("Timeline", "Decay map"):
            return [
                widgets.Image(value=png((draw_timeline if self.view.value == "Timeline" else draw_own_decay)(turns)))
            ]
        if self.view.value == "Preferences":
            found = preferences(turns, self._factory.filter)
            return [widgets.HTML(html_table(list(found), found.to_numpy().tolist() or [["None found."]]))]
        if self.view.value == "Chat":
            chat = Chat(
                self._memory(), Reader(LanguageModel(self._factory.writer), CHAT), k=5, store=Store(self._store)
            )
            return [self.method, ChatWidget(chat, date.today())]
        rows = []
        if self.query.value.strip():
            recall = self._memory().recall(
                self.query.value, now=max(present(), datetime.combine(date.today(), time.max), key=instant), k=8
            )
            rows = [(entry.line, " ".join(entry.sources[:2])) for entry in recall.entries] or [("Nothing fits.", "")]
        return [widgets.HBox([self.query, self.method]), widgets.HTML(html_table(["Recalled", "Id"], rows))]

    def _memory(self) -> Memory:
        """A named method follows the store. A learner's class cannot, so it is made afresh and misses no erasure."""
        name = self.method.value
        if name not in self._opened or not isinstance(self._methods[name], str):
            self._opened[name] = self._factory.open(self._methods[name], self._store)
        return self._opened[name]

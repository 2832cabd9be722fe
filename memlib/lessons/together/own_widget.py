"""Importing your own chats, and looking at them, without a word of them reaching the notebook's file."""

from collections.abc import Mapping
from datetime import date, datetime, time
from pathlib import Path

import ipywidgets as widgets

from memlib.chat import Chat
from memlib.datasets.chats import import_chats
from memlib.errors import MemlibError
from memlib.evaluation.arms import Arms, Method
from memlib.lessons import markup
from memlib.lessons.chat import ChatWidget
from memlib.lessons.look import png
from memlib.lessons.panel import Panel
from memlib.lessons.together.own_history import draw_own_decay, draw_timeline, preferences
from memlib.memory import Memory, Turn, instant, present
from memlib.models.language import LanguageModel
from memlib.models.reader import CHAT, Reader
from memlib.paths import private_folder
from memlib.store import Store

NAMED = ("hybrid", "hybrid_reranked", "dense", "memorybank", "preflstm", "prime", "salimory", "recent")
ORDERS = {"as the file shows": None, "day first": "dmy", "month first": "mdy", "year first": "ymd"}


class OwnChats(Panel):
    """`methods` adds your own classes to the menu, by name. The store is made by the first import."""

    def __init__(self, store: Path, model: str, methods: Mapping[str, Method] | None = None) -> None:
        self._store, self._arms = Path(store), Arms(model, remember=False)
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
            import_chats(file, self._store, date_order=self.order.value, encoding=encoding, timezone=zone)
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
            return [widgets.HTML(markup.text("Nothing is imported yet."))]
        if self.view.value in ("Timeline", "Decay map"):
            return [
                widgets.Image(value=png((draw_timeline if self.view.value == "Timeline" else draw_own_decay)(turns)))
            ]
        if self.view.value == "Preferences":
            found = preferences(turns, self._arms.filter)
            return [widgets.HTML(markup.table(list(found), found.to_numpy().tolist() or [["None found."]]))]
        if self.view.value == "Chat":
            chat = Chat(self._memory(), Reader(LanguageModel(self._arms.writer), CHAT), k=5, store=Store(self._store))
            return [self.method, ChatWidget(chat, date.today())]
        rows = []
        if self.query.value.strip():
            recall = self._memory().recall(
                self.query.value, now=max(present(), datetime.combine(date.today(), time.max), key=instant), k=8
            )
            rows = [(entry.line, " ".join(entry.sources[:2])) for entry in recall.entries] or [("Nothing fits.", "")]
        return [widgets.HBox([self.query, self.method]), widgets.HTML(markup.table(["Recalled", "Id"], rows))]

    def _memory(self) -> Memory:
        """A named method follows the store. A learner's class cannot, so it is made afresh and misses no erasure."""
        name = self.method.value
        if name not in self._opened or not isinstance(self._methods[name], str):
            self._opened[name] = self._arms.open(self._methods[name], self._store)
        return self._opened[name]

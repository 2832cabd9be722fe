"""A user's adapter, kept in the store so that it is erased with the turns that it learned from."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from weakref import WeakSet

from memlib.errors import MemlibError
from memlib.memory import Entry, Turn, instant
from memlib.methods.prime.briefing import cut
from memlib.models.adapters import Example
from memlib.models.language import LanguageModel
from memlib.models.last_block import TEXTS_A_BATCH, tune_on_text
from memlib.models.loading import LOADING
from memlib.models.replies import Prompt
from memlib.models.training import Schedule
from memlib.paths import private_folder
from memlib.store import Store

FILES = ("adapter_model.safetensors", "adapter_config.json")
LATEST_TURNS = 96
EPOCHS, LEARNING_RATE = 3, 1e-3
QUOTING = Prompt("What has the user said before?", opening="The user said:")


def chat_examples(turns: Sequence[Turn]) -> list[Example]:
    """As quotations, so that the assistant does not learn to say them as its own."""
    return [Example(QUOTING, f' "{cut(turn.text)}"') for turn in turns]


class _Folder(str):
    """peft loads from a folder. This one is private and temporary, and lasts as long as any recall names it."""

    directory: TemporaryDirectory[str]
    sources: tuple[str, ...]


class StoredAdapter:
    def __init__(self, store: Store, model: LanguageModel) -> None:
        self._store, self._model, self._scope = store, model, f"prime adapter {model.name}"
        self._folder: _Folder | None = None
        self._unpacked: WeakSet[_Folder] = WeakSet()
        self._files: dict[str, bytes] = {}
        self.entry: Entry | None = None

    def load(self) -> None:
        held = self._store.blobs(self._scope)
        files = {entry.id: blob for entry, blob in held}
        for folder in list(self._unpacked):
            if not self._store.holds(folder.sources):
                self._model.unload(folder)
                folder.directory.cleanup()
        if files != self._files:
            if self._folder:
                self._model.unload(self._folder)
            self._folder = None
        self._files, self.entry = files, held[0][0] if held else None

    def folder(self) -> str | None:
        if self.entry and self._folder is None:
            if json.loads(self._files[FILES[1]]).get("megatron_config"):  # peft would import a module that it names
                raise MemlibError("The store's adapter asks to load code, and memlib did not write it.")
            directory = private_folder()
            for name in FILES:
                Path(directory.name, name).write_bytes(self._files[name])
            self._folder = _Folder(directory.name)
            self._folder.directory, self._folder.sources = directory, self.entry.sources
            self._unpacked.add(self._folder)
        return self._folder

    def learn(self, turns: Sequence[Turn]) -> None:
        """Train afresh on the latest of these turns, if any is new to the adapter."""
        turns = [turn for turn in turns if turn.text.strip()][-LATEST_TURNS:]
        if not turns or self._has_passed(turns):
            return
        entry = Entry.from_turns(turns, "adapter", f"LoRA weights, trained on {len(turns)} of the user's turns")
        schedule = Schedule(EPOCHS * -(-len(turns) // TEXTS_A_BATCH), LEARNING_RATE)
        with private_folder() as folder, self._model.lock, LOADING:  # training seeds torch for every thread
            tune_on_text(self._model, chat_examples(turns), Path(folder), schedule)
            files = [(replace(entry, id=name), Path(folder, name).read_bytes()) for name in FILES]
        with self._store.transaction():
            if self._store.holds(entry.sources):  # another process may have erased one meanwhile
                self._store.drop_entries(self._scope, FILES)
                self._store.put_blobs(self._scope, files)
        self.load()

    def _has_passed(self, turns: Sequence[Turn]) -> bool:
        """An adapter from later than all of these turns is not rolled back."""
        if self.entry is None:
            return False
        return instant(self.entry.time) > instant(turns[-1].time) or {turn.id for turn in turns} <= {
            *self.entry.sources
        }

"""PRIME (Zhang, Beauchamp and Wang 2025) on plain chat, which has no outcomes:
episodic recall, a profile, and an adapter."""

import json
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory
from weakref import WeakSet

import numpy as np

from memlib.memory import Entry, MemlibError, Recall, Turn, first, instant, one_line
from memlib.methods.prime.ranker import Knowledge, Ranker, cut
from memlib.methods.stored import LEAST_BYTES_TO_DESCRIBE, Condenser, Job, StoredMemory, Task
from memlib.models.adapters import TEXTS_A_BATCH, Example, tune_on_text
from memlib.models.encoder import Encoder
from memlib.models.language import LanguageModel, Prompt
from memlib.models.loading import CHAT_MODEL, ENCODERS, LOADING, require_weights
from memlib.models.training import Schedule
from memlib.paths import private_folder
from memlib.store import Store, StorePath, exclusive

__all__ = ["Knowledge", "Prime", "Ranker"]

FILES = ("adapter_model.safetensors", "adapter_config.json")
LATEST_TURNS = 96
EPOCHS, LEARNING_RATE = 3, 1e-3
QUOTING = Prompt("What has the user said before?", opening="The user said:")

TURNS_A_SUMMARY = 24


# A user's adapter, kept in the store so that it is erased with the turns that it learned from.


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


# PRIME on plain chat, which has no outcomes to learn from: episodic recall, a profile, and an NTP adapter.


class ProfileWriter(Condenser):
    def prompt(self, task: Task) -> Prompt:
        instruction = f"From these notes, say in one sentence what {task.name} likes and cares about."
        return Prompt("\n".join([*task.lines, "", instruction]), opening=f"{task.name} cares about")


class Prime(StoredMemory):
    """`episodic` is "relevant" or "recent". `model` writes the profile, and is the one that the adapter fits."""

    def __init__(
        self,
        store: StorePath = None,
        user: str = "default",
        *,
        model: LanguageModel | str = CHAT_MODEL,
        encoder: Encoder | str = ENCODERS["en"],
        episodic: str = "relevant",
        profile: bool = True,
        adapter: bool = True,
    ) -> None:
        if episodic not in ("relevant", "recent"):
            raise MemlibError(f'episodic is "relevant" or "recent", not {episodic!r}.')
        self.model = model if isinstance(model, LanguageModel) else LanguageModel(model)
        if adapter:
            require_weights(self.model.name, "Prime, unless adapter=False,")
        self.episodic, self.uses_profile, self.uses_adapter = episodic, profile, adapter
        self.writer, self.format_failures = ProfileWriter(self.model), 0
        self._adapter: StoredAdapter | None = None
        super().__init__(store, user, encoder, scope=f"prime {self.model.name}")

    @exclusive
    def recall(self, query: str, *, now: datetime, k: int = 5) -> Recall:
        if self.episodic == "relevant":
            recall = super().recall(query, now=now, k=k)
        else:
            recall = Recall.of(first((one for one in reversed(self.entries(now=now)) if one.kind == self.kind), k))
        profiles = [one for one in self._profiles.values() if self.uses_profile and instant(one.time) <= instant(now)]
        # The profile leads because the reader cuts from the end.
        lines = [f"Profile: {one_line(entry.text)}" for entry in profiles] + recall.context.splitlines()
        recall = replace(recall, context="\n".join(lines))
        if self._adapter and self._adapter_entries(now):
            return replace(recall, adapter=self._adapter.folder(), adapter_for=self.model.name)
        return recall

    @exclusive
    def entries(self, *, now: datetime) -> list[Entry]:
        return super().entries(now=now) + self._adapter_entries(now)

    @exclusive
    def consolidate(self, *, now: datetime) -> None:
        """Bring the profile and the adapter up to date. `format_failures` counts what the model failed to write."""
        self._catch_up()
        self.format_failures = self.writer.lost_parts = 0
        said = [turn for day in self._days.values() for turn in day if turn.role == "user"]
        said = sorted(
            (turn for turn in said if instant(turn.time) <= instant(now)), key=lambda turn: instant(turn.time)
        )
        if self.uses_profile:
            for name in dict.fromkeys(turn.speaker for turn in said):
                self._describe(name, [turn for turn in said if turn.speaker == name])
        if self._adapter:
            self._adapter.learn(said)
        self.format_failures += self.writer.lost_parts

    def _describe(self, name: str, turns: Sequence[Turn]) -> None:
        """HSumm. Only the summaries whose turns have changed are written again, and then the profile from all."""
        if sum(len(turn.text.encode()) for turn in turns) < LEAST_BYTES_TO_DESCRIBE:
            return
        jobs = [
            Job(
                f"summary:{number * TURNS_A_SUMMARY}:{name}",
                Task("summary", tuple(turn.line for turn in part), name),
                part,
            )
            for number, part in enumerate(batched(turns, TURNS_A_SUMMARY, strict=False))
        ]
        self.format_failures += self._condense(self.writer.write, jobs)
        summaries = [self._entries[job.id] for job in jobs if job.id in self._entries]
        summaries = [entry for entry in summaries if instant(entry.time) <= instant(turns[-1].time)]
        covered = {id for entry in summaries for id in entry.sources}
        if sources := [turn for turn in turns if turn.id in covered]:
            task = Task("profile", tuple(entry.text for entry in summaries), name)
            self.format_failures += self._condense(self.writer.write, [Job(f"profile:{name}", task, sources)])

    def _adapter_entries(self, now: datetime) -> list[Entry]:
        entry = self._adapter.entry if self._adapter else None
        return [entry] if entry and instant(entry.time) <= instant(now) else []

    def _load(self) -> None:
        self._profiles: dict[str, Entry] = {}
        if self.uses_adapter:
            self._adapter = self._adapter or StoredAdapter(self._store, self.model)
            self._adapter.load()
        super()._load()

    def _hold(self, entries: Sequence[Entry], vectors: np.ndarray) -> None:
        super()._hold(entries, vectors)
        self._profiles |= {entry.id: entry for entry in entries if entry.kind == "profile"}

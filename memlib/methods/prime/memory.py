"""PRIME on plain chat, which has no outcomes to learn from: episodic recall, a profile, and an NTP adapter."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

import numpy as np

from memlib.errors import MemlibError
from memlib.memory import Entry, Recall, Turn, instant, one_line
from memlib.methods.condensing import LEAST_BYTES_TO_DESCRIBE, Condenser, Job, Task
from memlib.methods.prime.weights import StoredAdapter
from memlib.methods.stored import StoredMemory
from memlib.models.encoder import Encoder
from memlib.models.language import LanguageModel
from memlib.models.loading import require_weights
from memlib.models.replies import Prompt
from memlib.models.scales import CHAT_MODEL, ENCODERS
from memlib.sequences import chunks, first
from memlib.store import StorePath, exclusive

TURNS_A_SUMMARY = 24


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
            for number, part in enumerate(chunks(turns, TURNS_A_SUMMARY))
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

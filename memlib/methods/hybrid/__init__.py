"""Hybrid, the memory to take away: every turn is kept, and a learned sum of signals ranks them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import batched, compress

import numpy as np

from memlib.memory import Entry, MemlibError, Recall, Turn, first, instant, one_line, spell_date
from memlib.methods.hybrid.history import History, words_of
from memlib.methods.hybrid.periods import with_dates
from memlib.methods.hybrid.signals import Shortlist, Weights, shipped, shortlist, weigh
from memlib.methods.stored import StoreView
from memlib.models.encoder import Encoder, is_latin
from memlib.models.loading import ENCODERS
from memlib.paths import progress
from memlib.store import StorePath, exclusive
lazy from memlib.methods.hybrid.reranking import Reranker

LEAST_FIT = 0.15  # keeps 99% of the development questions that have an answer
TURNS_A_BATCH = 1024


class Hybrid(StoreView):
    """Keyword and dense search, with a turn's neighbours, speaker, dates and salience. It calls no language model.

    `rerank=True` has a cross-encoder read the best candidates. Below `least_fit` it recalls nothing: 0 never declines.
    """

    def __init__(
        self,
        store: StorePath = None,
        user: str = "default",
        *,
        encoder: Encoder | str = ENCODERS["en"],
        rerank: bool | Reranker = False,
        weights: Weights | None = None,
        least_fit: float = LEAST_FIT,
    ) -> None:
        known = shipped()
        self.weights, self.least_fit = dict(known if weights is None else weights), least_fit
        if not self.weights or not self.weights.keys() <= known.keys():
            raise MemlibError(f"weights must name some of these signals, and no other: {', '.join(known)}.")
        self.reranker = Reranker() if rerank is True else rerank or None
        super().__init__(store, user, encoder, scope="hybrid")

    @exclusive
    def observe(self, turns: Iterable[Turn]) -> None:
        with self._writing():
            new = self._store.add_turns(turns)
            self._waiting |= {turn.id: turn for turn in new}
        self._catch_up()

    @exclusive
    def recall(self, query: str, *, now: datetime, k: int = 5) -> Recall:
        found = self.shortlist(query, now=now, least=k)
        ranked = self.rank(query, found, now=now) if len(found.rows) and found.fit >= self.least_fit else []
        return Recall.of(self._entry(row, now, score) for row, score in first(ranked, k))

    @exclusive
    def entries(self, *, now: datetime) -> list[Entry]:
        self._catch_up()
        past = np.flatnonzero(self.history.time.all <= instant(now)).tolist()
        return [self._entry(row, now) for row in sorted(past, key=self.history.order)]

    @exclusive
    def shortlist(self, query: str, *, now: datetime, least: int = 0) -> Shortlist:
        """The candidates for a query, with their signals."""
        self._catch_up()
        return shortlist(query, now, self.history, self.encoder, least)

    @exclusive
    def rank(self, query: str, found: Shortlist, *, now: datetime) -> list[tuple[int, float]]:
        """Each candidate's row and score, best first. The newer of two equals leads."""
        scores = weigh(found.signals, self.weights)
        order = np.lexsort((-self.history.time.all[found.rows], -scores))
        rows, scores = found.rows[order], scores[order]
        if self.reranker and is_latin(query):
            scores = self.reranker.rescore(query, rows, scores, self.history)
        scored = dict(zip(rows.tolist(), scores.tolist(), strict=True))
        for row in sorted(scored.keys() & self.history.superseded_by.keys()):
            # Whatever finds the old fact must show the new one first.
            while (change := self._change_to(row, now)) is not None:
                scored[change], row = max(scored.get(change, -np.inf), scored[row] + 1e-3), change
        return sorted(scored.items(), key=lambda pair: -pair[1])

    def _change_to(self, row: int, now: datetime) -> int | None:
        changes = [one for one in self.history.superseded_by.get(row, ()) if self.history.time.all[one] <= instant(now)]
        return max(changes, key=self.history.order, default=None)

    def _entry(self, row: int, now: datetime, score: float = 0.0) -> Entry:
        entry, change = self.history.entries[row], self._change_to(row, now)
        entry = replace(entry, text=with_dates(entry.text, entry.time.date()), score=score)
        if change is None:
            return entry
        note = f"(may have changed on {spell_date(self.history.entries[change].time)})"
        return replace(entry, text=f"{entry.text} {note}", status="retired")

    def _load(self) -> None:
        self.history = History(self.encoder)
        turns = {turn.id: turn for turn in self._store.turns()}
        held = self._store.blobs(self._scope)
        entries = [entry for entry, _ in held]
        vectors = [np.frombuffer(blob, "<f4") for _, blob in held]
        if entries:
            self.encoder.require_same(words_of(entries[0], turns[entries[0].sources[0]]), vectors[0])
        self.history.add(entries, [turns[entry.sources[0]] for entry in entries], vectors)
        done = {entry.sources[0] for entry in entries}
        self._waiting = {id: turn for id, turn in turns.items() if id not in done}

    def _catch_up(self) -> None:
        """Index the turns that have no entries. Each batch is saved, and the store is free while it is embedded."""
        super()._catch_up()
        while waiting := list(self._waiting.values()):
            for batch in progress(list(batched(waiting, TURNS_A_BATCH, strict=False)), "Indexing"):
                self._index([turn for turn in batch if turn.id in self._waiting])

    def _index(self, turns: Sequence[Turn]) -> None:
        pieces = [(turn, *piece) for turn in turns for piece in enumerate(self.encoder.pieces(one_line(turn.text)))]
        # Without the speaker's name, which would make all of a person's turns alike.
        vectors = self.encoder.encode([text for *_, text in pieces])
        with self._writing():
            # Meanwhile another process may have indexed some of them, or erased them.
            is_due = [self._waiting.get(turn.id) == turn for turn, *_ in pieces]
            pieces, vectors = list(compress(pieces, is_due)), vectors[is_due]
            entries = [
                Entry(f"turn#{number}:{turn.id}", f"{turn.speaker}: {text}", "turn", turn.time, sources=(turn.id,))
                for turn, number, text in pieces
            ]
            self._store.put_entries(self._scope, entries, vectors)
            self.history.add(entries, [turn for turn, *_ in pieces], list(vectors))
            for turn, *_ in pieces:
                self._waiting.pop(turn.id, None)

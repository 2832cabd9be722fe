"""Constrained decoding: at each point in a line, which tokens its grammar allows."""

import re
from dataclasses import dataclass
from typing import Any

from memlib.errors import MemlibError
from memlib.methods.salimory.grammar import Ask

Ids = tuple[int, ...]
WORD_END = re.compile(r"""[.,;:!?"]*(\s|$)""")


@dataclass(frozen=True)
class TokenGrammar:
    """An `Ask` in one tokenizer's ids. A quotation runs from one of `starts` to one of `ends`, and then says `stop`."""

    tokenizer: Any
    prompt: Ids
    options: tuple[Ids, ...]
    quote: Ids
    starts: tuple[int, ...]
    ends: frozenset[int]
    stop: int

    @classmethod
    def of(cls, ask: Ask, tokenizer: Any) -> TokenGrammar:
        texts = [ask.prompt, text := f" {ask.quote}" * bool(ask.quote), "\n", *(f" {one}" for one in ask.options)]
        found = tokenizer(texts, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True)
        (prompt, quote, newline, *options), spans = map(tuple, found["input_ids"]), found["offset_mapping"][1]
        # A character may take several tokens, all with its offsets, and a quotation must not split them.
        cuts = [0, *(place for place in range(1, len(spans)) if spans[place][0] >= spans[place - 1][1]), len(spans)]
        ends = frozenset(cut for cut in cuts if cut and WORD_END.match(text, spans[cut - 1][1]))
        starts = tuple(cut for cut in cuts[:-1] if not cut or text[spans[cut - 1][1]] == " ")
        return cls(tokenizer, prompt, tuple(options), quote, starts, ends, newline[-1])

    def allowed(self, written: Ids) -> list[int]:
        """The tokens that may come next. None are left once the line is whole."""
        opening = next((option for option in self.options if written[: len(option)] == option), None)
        if opening is None:
            return sorted({option[len(written)] for option in self.options if option[: len(written)] == written})
        quoted = written[len(opening) :]
        reached = [start + len(quoted) for start in self.starts if self.quote[start : start + len(quoted)] == quoted]
        may_stop = bool(quoted) and not self.ends.isdisjoint(reached)
        return sorted({self.quote[place] for place in reached if place < len(self.quote)}) + [self.stop] * may_stop

    def forced(self, written: Ids) -> Ids:
        """`written`, and after it every token about which there is no choice."""
        while len(allowed := self.allowed(written)) == 1:
            written += (allowed[0],)
        return written

    def choices(self, line: str) -> list[tuple[Ids, list[int], int]]:
        """Each point of choice in a line: the tokens so far, those allowed, and the place of the one taken."""
        ids = tuple(self.tokenizer.encode(f" {line}", add_special_tokens=False, split_special_tokens=True))
        ids += (self.stop,) * bool(self.quote)
        points = [(ids[:place], self.allowed(ids[:place]), token) for place, token in enumerate(ids)]
        if self.allowed(ids) or any(token not in allowed for _, allowed, token in points):
            raise MemlibError(f"The grammar of this prompt does not allow the line {line!r}.")
        return [(written, allowed, allowed.index(token)) for written, allowed, token in points if len(allowed) > 1]

    def text(self, written: Ids) -> str:
        return self.tokenizer.decode(written).strip()

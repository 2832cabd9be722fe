"""When a turn is erased: which replies repeat it and must go too, and which other turns still share its words."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import wordfreq

from memlib.memory import Turn
from memlib.search import KeywordIndex, plain_words

# A word's weight is how many powers of ten rarer it is than one in a thousand: "like" 0, "key" 0.9, "gnome" 2.7.
RARE, RAREST, SHORT_NUMBER = 1.5, 3.0, 1.0
LEAST_TELLING = 0.6
CONTRACTION = re.compile(r"\b\w+n['’]t\b|['’]\w{1,2}\b")
NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]+")
MOST_NEEDLES = 100  # beyond this, splitting each turn into words is faster than looking for each word in it


@dataclass(frozen=True)
class Erasure:
    turns: tuple[Turn, ...]  # those that were asked for
    replies: tuple[Turn, ...]  # erased with them, for repeating them
    related: tuple[Turn, ...]  # kept, though they answer them or share their rare words; the closest first

    def __str__(self) -> str:
        ids = " ".join(reply.id for reply in self.replies)
        replies = f", {len(self.replies)} replies that repeated them ({ids})" * bool(self.replies)
        lines = [f"Erased {len(self.turns)} turns{replies}, and all that was derived from them."]
        if self.related:
            ids = " ".join(turn.id for turn in self.related[:20]) + " …" * (len(self.related) > 20)
            lines.append(f"{len(self.related)} turns that answer them or share their rarer words are still here: {ids}")
        return "\n".join(lines)


class Echoes:
    """`turns` are all of one user's, in order. `prompted` gives, by a turn's id, the replies that were shown it."""

    def __init__(self, turns: Sequence[Turn], prompted: Mapping[str, Sequence[str]], asked: set[str]) -> None:
        self._turns, self._prompted = {turn.id: turn for turn in turns}, prompted
        self._asked = {turn.id: turn for turn in turns if turn.id in asked}
        self._terms = KeywordIndex().terms
        self._answers: list[Turn] = []

    def erasure(self) -> Erasure:
        erased = dict(self._asked)
        if len(erased) in (0, len(self._turns)):
            return Erasure(tuple(erased.values()), (), ())
        conversations: dict[Hashable, list[Turn]] = defaultdict(list)
        for turn in self._turns.values():
            conversations[turn.conversation].append(turn)
        for name in {turn.conversation for turn in self._asked.values()}:
            erased |= {reply.id: reply for reply in self._in_conversation(conversations[name])}
        waiting = list(erased.values())
        while waiting:
            turn = waiting.pop()
            for reply in (self._turns[id] for id in self._prompted.get(turn.id, ()) if id not in erased):
                if _repeats(self._weights(turn.text), set(self._terms(reply.text))):
                    waiting.append(erased.setdefault(reply.id, reply))
        replies = tuple(turn for id, turn in erased.items() if id not in self._asked)
        related = {turn.id: turn for turn in (*self._sharing_words(), *self._answers) if turn.id not in erased}
        return Erasure(tuple(self._asked.values()), replies, tuple(related.values()))

    def _in_conversation(self, turns: Sequence[Turn]) -> Iterator[Turn]:
        """A reply saw all that came before it. After the first reply, a word counts if nothing else brought it up."""
        told: list[dict[str, float]] = []
        unanswered: list[dict[str, float]] = []
        elsewhere: set[str] = set()
        for turn in turns:
            said = set(self._terms(turn.text))
            if turn.id in self._asked:
                if turn.role == "user":
                    told.append(self._weights(turn.text))
                    unanswered.append(told[-1])
            elif turn.role == "user":
                elsewhere |= said
            else:
                new = said - elsewhere
                if any(_repeats(one, said) for one in unanswered) or any(_repeats(one, new) for one in told):
                    yield turn
                elif unanswered:
                    self._answers.append(turn)
                elsewhere |= said.difference(*told)
                unanswered = []

    def _sharing_words(self) -> list[Turn]:
        told = [self._weights(turn.text) for turn in self._asked.values()]
        weights = {
            term: weight for one in told for term, weight in one.items() if weight >= min(RARE, max(one.values()))
        }
        weights = {term: weight for term, weight in weights.items() if weight >= LEAST_TELLING}
        needles = {term.removesuffix("i") for term in weights}  # the stem of "ruby" is "rubi"
        shared = {}
        for turn in self._turns.values():
            if len(needles) > MOST_NEEDLES or not turn.text.isascii() or any(map(turn.text.lower().count, needles)):
                shared[turn.id] = sum(weights.get(term, 0) for term in set(self._terms(turn.text)))
        return [self._turns[id] for id in sorted(shared, key=lambda id: -shared[id]) if shared[id]]

    def _weights(self, text: str) -> dict[str, float]:
        """How much each of the text's search terms gives away."""
        weights: dict[str, float] = {}
        for word in set(plain_words(CONTRACTION.sub("", text))):
            for term in self._terms(word):
                share = max(self._frequencies.get(form, 0) for form in (word, term, f"{term}e"))
                weight = min(RAREST, -3 - math.log10(share)) if share else RAREST
                if len(term) == 1 or (term.isdigit() and len(term) == 2):
                    weight = SHORT_NUMBER * term.isdigit()
                weights[term] = max(0, min(weight, weights.get(term, RAREST)))
        return weights | {term: max(RARE, weights.get(term, 0)) for term in self._terms(" ".join(NAME.findall(text)))}

    @cached_property
    def _frequencies(self) -> Mapping[str, float]:
        """Those of English, or of the language that knows more of the erased words: in English, "und" would be rare."""
        words = [word for turn in self._asked.values() for word in re.findall(r"[^\W\d]+", turn.text.casefold())]
        english = wordfreq.get_frequency_dict("en", "small")
        if 4 * sum(english.get(word, 0) > 1e-5 for word in words) >= 3 * len(words):
            return english
        pieces = plain_words(" ".join(words[:200]))
        lists = (_accents_dropped(language) for language in wordfreq.available_languages("small"))
        return max([english, *lists], key=lambda known: sum(math.log(known.get(one, 1e-7)) for one in pieces))


def _accents_dropped(language: str) -> dict[str, float]:
    """A language's commoner words, as search spells them. All others count as rare."""
    bands = wordfreq.get_frequency_list(language, "small")[
        : round(100 * (3 + RARE))
    ]  # a band is a hundredth of a power
    spelled = [(plain_words(" ".join(words)), 10 ** (-band / 100)) for band, words in enumerate(bands)]
    return {word: share for words, share in reversed(spelled) for word in words}


def _repeats(told: Mapping[str, float], said: set[str]) -> bool:
    """One rare word is enough, and so is most of what a plainer turn had to say."""
    shared = [told[term] for term in said & told.keys()]
    return max(shared, default=0) >= RARE or sum(shared) >= max(LEAST_TELLING, sum(told.values()) / 2)

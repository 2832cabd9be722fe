"""FAISS and keyword search over entries."""

import re
import unicodedata
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import count, pairwise

import snowballstemmer
lazy import faiss
lazy import numpy as np

FIRST_FETCH = 32
SATURATION, LENGTH_PENALTY = 1.2, 0.5  # BM25's k1 and b
MOST_TERMS = 32
STOP_WORDS = frozenset(
    """a an the and or of to in on at for with by from is are was were be been am do does did has have had what when
    where who whom which why how i me my you your he him his she her it its we our they them their that this s t as
    about would will can could""".split()  # noqa: SIM905
)
CHINESE_STOP_WORDS = re.compile("什么|什麼|[我你您他她的了是吗嗎呢吧啊]")
# Thai, Japanese, Chinese and Korean, where a run of letters is more than one word.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
VOWEL_MARKS = "\u0900-\u0963\u0981-\u0dff"  # Indic scripts, whose vowels \w leaves out
TOKEN = re.compile(rf"([{UNSPACED}]+)|((?:[^\W_{UNSPACED}]|[{VOWEL_MARKS}])+)")
ACCENTS = re.compile("[\u0300-\u036f]")


class VectorIndex:
    """Exact inner-product search, which is cosine search when the vectors have unit length."""

    def __init__(self, width: int) -> None:
        self._index = faiss.IndexIDMap(faiss.IndexFlatIP(width))
        self._new_labels = count()
        self._labels: dict[str, int] = {}
        self._ids: dict[int, str] = {}

    def add(self, ids: Sequence[str], vectors: np.ndarray) -> None:
        if ids:
            labels = [next(self._new_labels) for _ in ids]
            self._index.add_with_ids(vectors, np.array(labels))
            self._labels.update(zip(ids, labels, strict=True))
            self._ids.update(zip(labels, ids, strict=True))

    def remove(self, ids: Sequence[str]) -> None:
        if labels := [self._labels.pop(id) for id in ids if id in self._labels]:
            self._index.remove_ids(faiss.IDSelectorBatch(np.array(labels)))
            for label in labels:
                del self._ids[label]

    def ranked(self, query: np.ndarray) -> Iterator[tuple[str, float]]:
        """Every (id, score), best first. Lazy, so that a caller can skip hidden entries and still get k."""
        seen: set[int] = set()
        while len(seen) < self._index.ntotal:
            # Asking for no more than there is keeps FAISS from padding with -1.
            fetch = min(max(FIRST_FETCH, 8 * len(seen)), self._index.ntotal)
            scores, labels = self._index.search(query[None], fetch)
            for score, label in zip(scores[0].tolist(), labels[0].tolist(), strict=True):
                if label not in seen:
                    seen.add(label)
                    yield self._ids[label], score


def inverse_frequency(holding: int, among: int) -> float:
    """BM25's weight for a term that this many of the texts hold."""
    return float(np.log1p((among - holding + 0.5) / (holding + 0.5)))


def plain_words(text: str) -> list[str]:
    """Without case or accents. A script without spaces gives its characters, and each two in a row."""
    plain = unicodedata.normalize("NFC", ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold())))
    words: list[str] = []
    for run, word in TOKEN.findall(plain):
        if run:
            for part in CHINESE_STOP_WORDS.split(run):
                words += [*part, *map("".join, pairwise(part))]
        else:
            words.append(word)
    return words


class KeywordIndex:
    """BM25 over texts, which are numbered as they are added. Adding one costs the same however many there are."""

    def __init__(self) -> None:
        # The cache belongs to the index, so that forgotten words go when it is rebuilt.
        self._stem = cache(snowballstemmer.stemmer("english").stemWord)
        self._postings: dict[str, array[int]] = defaultdict(lambda: array("i"))  # row, count, row, count...
        self._lengths = array("f")

    def terms(self, text: str) -> list[str]:
        """The stems of its words, without stop words."""
        return [self._stem(word) for word in plain_words(text) if word not in STOP_WORDS]

    def add(self, text: str) -> list[str]:
        """Returns the text's distinct terms."""
        counts = Counter(self.terms(text))
        for term, times in counts.items():
            self._postings[term].extend((len(self._lengths), times))
        self._lengths.append(counts.total())
        return list(counts)

    def scores(self, query: str, visible: np.ndarray) -> np.ndarray:
        """Shape (terms, texts): what each term of the query earns each visible text. The others count for nothing.

        The scores are divided by the length of the query's vector of weights, so that queries can be compared.
        """
        found = []
        for term in dict.fromkeys(self.terms(query)):
            rows, counts = np.array(self._postings.get(term, ()), np.int32).reshape(-1, 2).T
            if (seen := visible[rows]).any():
                found.append((rows[seen], counts[seen]))
        found = sorted(found, key=lambda posting: len(posting[0]))[:MOST_TERMS]
        lengths, among = np.array(self._lengths), int(np.count_nonzero(visible))
        usual = lengths @ visible / max(among, 1)
        weights = np.array([inverse_frequency(len(rows), among) for rows, _ in found])
        scores = np.zeros((len(found), len(lengths)), np.float32)
        for earned, weight, (rows, counts) in zip(scores, weights / np.linalg.norm(weights), found, strict=True):
            damping = SATURATION * (1 - LENGTH_PENALTY + LENGTH_PENALTY * lengths[rows] / usual)
            earned[rows] = weight * counts * (SATURATION + 1) / (counts + damping)
        return scores

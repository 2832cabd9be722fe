"""The text encoder behind dense search."""

import unicodedata
from collections.abc import Sequence
from functools import cached_property, lru_cache
from threading import RLock

import numpy as np
from sentence_transformers import SentenceTransformer

from memlib.memory import MemlibError
from memlib.models.loading import ENCODERS, best_device, best_dtype, fetching
from memlib.store import exclusive

PIECE_TOKENS = 110
PIECE_OVERLAP = 20


@lru_cache(2)  # they are small, and each new memory asks for one
def _load(name: str) -> SentenceTransformer:
    with fetching(name):
        return SentenceTransformer(name, device=str(best_device()), model_kwargs={"dtype": best_dtype()})


def is_latin(text: str) -> bool:
    letters = [unicodedata.name(letter, "").startswith("LATIN") for letter in text if letter.isalpha()]
    return 2 * sum(letters) >= len(letters)


class Encoder:
    """Texts to unit vectors. `remember=True` keeps each text's vector: for experiments that replay a benchmark."""

    lock = RLock()  # all of one name share a tokenizer, whose settings each call changes

    def __init__(self, name: str = ENCODERS["en"], *, remember: bool = False) -> None:
        self.name = str(name)
        self._network = _load(self.name)
        self.width: int = self._network.get_embedding_dimension()
        self._remembered: dict[str, np.ndarray] | None = {} if remember else None

    @exclusive
    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """Shape (texts, width), float32."""
        if isinstance(texts, str):
            raise MemlibError("encode takes a list of texts: write [text].")
        known = {} if self._remembered is None else self._remembered
        if new := [text for text in dict.fromkeys(texts) if text not in known]:
            vectors = self._network.encode(new, show_progress_bar=False).astype(np.float32)
            known.update(zip(new, vectors / np.linalg.norm(vectors, axis=1, keepdims=True), strict=True))
        return np.array([known[text] for text in texts], np.float32).reshape(len(texts), self.width)

    def reads(self, text: str) -> bool:
        """To an English encoder, another script's words are all one unknown token, and a ranking is noise."""
        return is_latin(text) or self._is_multilingual

    def encode_query(self, query: str) -> np.ndarray:
        if not self.reads(query):
            raise MemlibError(
                f"The encoder {self.name} reads English only. "
                f'Use Hybrid(), MemoryBank(language="zh"), or encoder="{ENCODERS["zh"]}".'
            )
        return self.encode([query])[0]

    def require_same(self, text: str, stored: np.ndarray) -> None:
        """A store keeps vectors by the encoder's name, but the model behind a name can be replaced."""
        [vector] = self.encode([text])
        if vector.shape != stored.shape or vector @ stored < 0.98:
            raise MemlibError(
                f"This store's vectors were made by another model than the one now called {self.name}. "
                "Put the old one back, or give the new one another name, and the turns will be embedded again."
            )

    @cached_property
    @exclusive
    def _is_multilingual(self) -> bool:
        tokenizer = self._network.tokenizer
        return tokenizer.unk_token not in tokenizer.tokenize("喜欢过敏")

    @exclusive
    def pieces(self, text: str) -> list[str]:
        """The text itself, or overlapping pieces marked with … if the encoder would not read it to the end."""
        limit = self._network.max_seq_length - 2
        if len(text) < limit:
            return [text]
        spans = self._network.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
        if len(spans) <= limit:
            return [text]
        cuts = windows(spans, PIECE_TOKENS, PIECE_OVERLAP)
        return ["… " * (start > 0) + text[start:end] + " …" * (end < spans[-1][1]) for start, end in cuts]


def windows(spans: Sequence[tuple[int, int]], size: int, overlap: int) -> list[tuple[int, int]]:
    """Given where each token starts and ends in a text, where each overlapping run of `size` tokens does."""
    starts = range(0, len(spans) - overlap, size - overlap)
    return [(spans[start][0], spans[min(start + size, len(spans)) - 1][1]) for start in starts]

"""The text encoder behind dense search."""

import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import batched
from threading import RLock

import numpy as np
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch.nn.functional import gelu, layer_norm, linear, scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence
lazy from sentence_transformers import SentenceTransformer

from memlib.memory import MemlibError
from memlib.models.cpu import sharing_cores
from memlib.models.loading import ENCODERS, best_device, best_dtype, explaining, fetching
from memlib.store import exclusive

PIECE_TOKENS = 110
PIECE_OVERLAP = 20
BATCH_TEXTS = 32
TABLES = ("word", "position", "token_type")


class _AnyEncoder:
    def __init__(self, name: str) -> None:
        with fetching(name):
            self._model = SentenceTransformer(name, device=str(best_device()), model_kwargs={"dtype": best_dtype()})
        self.width, self.most_tokens = self._model.get_embedding_dimension(), self._model.max_seq_length
        self.is_multilingual = self._model.tokenizer.unk_token not in self._model.tokenizer.tokenize("喜欢过敏")

    @sharing_cores()
    def embed(self, texts: list[str]) -> np.ndarray:
        return self._model.encode(texts, show_progress_bar=False).astype(np.float32)

    def spans(self, text: str) -> list[tuple[int, int]]:
        return self._model.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]


class _MiniLM:
    """The default encoder in PyTorch alone. Importing sentence-transformers would take most of a search's time."""

    width, most_tokens, layers, heads, is_multilingual = 384, 256, 6, 12, False

    def __init__(self, name: str) -> None:
        with explaining(name):
            words, weights = (
                str(try_to_load_from_cache(name, file) or hf_hub_download(name, file))
                for file in ("tokenizer.json", "model.safetensors")
            )
            self._weights = {key: one.to(best_device(), best_dtype()) for key, one in load_file(weights).items()}
            self._cutting, self._whole = (Tokenizer.from_file(words) for _ in range(2))
        self._cutting.enable_truncation(self.most_tokens)
        self._cutting.no_padding()
        self._whole.no_truncation()
        self._whole.no_padding()

    def embed(self, texts: list[str]) -> np.ndarray:
        vectors = np.empty((len(texts), self.width), np.float32)
        found = [torch.tensor(one.ids) for one in self._cutting.encode_batch_fast(texts)]
        for rows in batched(sorted(range(len(texts)), key=lambda row: len(found[row])), BATCH_TEXTS, strict=False):
            ids = pad_sequence([found[row] for row in rows], batch_first=True, padding_value=-1).to(best_device())
            mask = ids >= 0
            states = self._states(ids.clamp(min=0), mask).float() * mask[..., None]
            vectors[list(rows)] = (states.sum(1) / mask.sum(1, keepdim=True)).cpu().numpy()
        return vectors

    @sharing_cores()
    def _states(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """BERT."""
        word, position, kind = (self._weights[f"embeddings.{one}_embeddings.weight"] for one in TABLES)
        states = self._norm("embeddings", word[ids] + kind[0] + position[: ids.shape[1]])
        for layer in (f"encoder.layer.{number}" for number in range(self.layers)):
            parts = (self._linear(f"{layer}.attention.self.{part}", states) for part in ("query", "key", "value"))
            query, key, value = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
            mixed = scaled_dot_product_attention(query, key, value, mask[:, None, None]).transpose(1, 2).flatten(2)
            states += self._linear(f"{layer}.attention.output.dense", mixed)
            states = self._norm(f"{layer}.attention.output", states)
            widened = gelu(self._linear(f"{layer}.intermediate.dense", states))
            states = self._norm(f"{layer}.output", states + self._linear(f"{layer}.output.dense", widened))
        return states

    def _linear(self, name: str, states: torch.Tensor) -> torch.Tensor:
        return linear(states, self._weights[f"{name}.weight"], self._weights[f"{name}.bias"])

    def _norm(self, name: str, states: torch.Tensor) -> torch.Tensor:
        weight, bias = (self._weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return layer_norm(states, [self.width], weight, bias, 1e-12)

    def spans(self, text: str) -> list[tuple[int, int]]:
        return self._whole.encode(text, add_special_tokens=False).offsets


@lru_cache(2)  # they are small, and each new memory asks for one
def _load(name: str) -> _MiniLM | _AnyEncoder:
    return _MiniLM(name) if name == ENCODERS["en"] else _AnyEncoder(name)


def is_latin(text: str) -> bool:
    letters = [unicodedata.name(letter, "").startswith("LATIN") for letter in text if letter.isalpha()]
    return 2 * sum(letters) >= len(letters)


class Encoder:
    """Texts to unit vectors. `remember=True` keeps each text's vector: for experiments that replay a benchmark."""

    lock = RLock()  # all of one name share a tokenizer, whose settings each call changes

    def __init__(self, name: str = ENCODERS["en"], *, remember: bool = False) -> None:
        self.name = str(name)
        self._network = _load(self.name)
        self.width: int = self._network.width
        self._remembered: dict[str, np.ndarray] | None = {} if remember else None

    @exclusive
    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """Shape (texts, width), float32."""
        if isinstance(texts, str):
            raise MemlibError("encode takes a list of texts: write [text].")
        known = {} if self._remembered is None else self._remembered
        if new := [text for text in dict.fromkeys(texts) if text not in known]:
            vectors = self._network.embed(new)
            known.update(zip(new, vectors / np.linalg.norm(vectors, axis=1, keepdims=True), strict=True))
        return np.array([known[text] for text in texts], np.float32).reshape(len(texts), self.width)

    def reads(self, text: str) -> bool:
        """To an English encoder, another script's words are all one unknown token, and a ranking is noise."""
        return is_latin(text) or self._network.is_multilingual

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

    @exclusive
    def pieces(self, text: str) -> list[str]:
        """The text itself, or overlapping pieces marked with … if the encoder would not read it to the end."""
        limit = self._network.most_tokens - 2
        if len(text) < limit:
            return [text]
        spans = self._network.spans(text)
        if len(spans) <= limit:
            return [text]
        cuts = windows(spans, PIECE_TOKENS, PIECE_OVERLAP)
        return ["… " * (start > 0) + text[start:end] + " …" * (end < spans[-1][1]) for start, end in cuts]


def windows(spans: Sequence[tuple[int, int]], size: int, overlap: int) -> list[tuple[int, int]]:
    """Given where each token starts and ends in a text, where each overlapping run of `size` tokens does."""
    starts = range(0, len(spans) - overlap, size - overlap)
    return [(spans[start][0], spans[min(start + size, len(spans)) - 1][1]) for start in starts]

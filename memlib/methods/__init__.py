"""Every method by name, and a learner's own class by module:Class."""

import inspect
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from memlib.memory import MemlibError, Memory
from memlib.models.loading import CHAT_MODEL, ENCODERS
from memlib.store import Store, StorePath
lazy from memlib.datasets import Conversation
lazy from memlib.methods.baselines import Dense, FullContext, NoMemory, Oracle, Recent, WrongUser
lazy from memlib.methods.hybrid import Hybrid
lazy from memlib.methods.memorybank import MemoryBank
lazy from memlib.methods.preflstm import PreferenceFilter, PrefLSTM
lazy from memlib.methods.prime import Prime
lazy from memlib.methods.salimory import Policy, SaliMory
lazy from memlib.models.encoder import Encoder
lazy from memlib.models.language import LanguageModel

Method = str | Callable[[], Memory]


@dataclass(frozen=True)
class MethodFactory:
    """The models that all variants of a comparison share."""

    writer: str = CHAT_MODEL
    encoder_name: str | None = None
    language: str = "en"
    cache: bool = False
    remember: bool = (
        True  # keep each text's vector and verdict for the next variant. Not for chats that may be forgotten
    )

    def __post_init__(self) -> None:
        if self.language not in ENCODERS:
            raise MemlibError(f"Unknown language {self.language!r}. Choose from {', '.join(ENCODERS)}.")

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.encoder_name or ENCODERS[self.language], remember=self.remember)

    @cached_property
    def filter(self) -> PreferenceFilter:
        return PreferenceFilter.load(remember=self.remember)

    @cached_property
    def policy(self) -> Policy:
        return Policy()

    def build(self, method: Method, conversation: Conversation, everyone: Sequence[Conversation]) -> Memory:
        """A fresh memory, or one of the two controls that only a benchmark can have."""
        if method == "oracle":
            return Oracle(conversation)
        return WrongUser(conversation, everyone, self.encoder) if method == "wrong_user" else self.open(method)

    def open(self, method: Method, store: StorePath = None, user: str = "default") -> Memory:
        """A memory of the store's turns. A learner's class needs no store of its own: it is given them to observe."""
        named: dict[str, Callable[[StorePath, str], Memory]] = {
            "none": NoMemory,
            "recent": Recent,
            "full": FullContext,
            "dense": lambda store, user: Dense(store, user, self.encoder),
            "memorybank": self._memorybank,
            "preflstm": lambda *place: PrefLSTM(*place, filter=self.filter, encoder=self.encoder),
            "prime": lambda *place: Prime(*place, model=self._writer, encoder=self.encoder),
            "salimory": lambda *place: SaliMory(*place, policy=self.policy, encoder=self.encoder),
            "hybrid": lambda *place: Hybrid(*place, encoder=self.encoder),
            "hybrid_reranked": lambda *place: Hybrid(*place, encoder=self.encoder, rerank=True),
        }
        if method in ("preflstm", "prime", "salimory") and self.language != "en":
            raise MemlibError(f"{method} reads English only.")
        if isinstance(method, str) and method in named:
            return named[method](store, user)
        if isinstance(method, str) and ":" not in method:
            raise MemlibError(f"Unknown method {method!r}. Choose from {', '.join(named)}, or give module:Class.")
        if not isinstance(method, str) and not callable(method):
            raise MemlibError(f"Each user needs a fresh memory: give the class {type(method).__name__}, not an object.")
        memory = (_import(method) if isinstance(method, str) else method)()
        if not isinstance(memory, Memory):
            raise MemlibError(f"{type(memory).__name__} is not a memory: it needs observe, recall and forget.")
        if store is not None:
            memory.observe(Store(store, user).turns())
        return memory

    @cached_property
    def _writer(self) -> LanguageModel:
        return LanguageModel(self.writer, cache=self.cache)

    def _memorybank(self, store: StorePath, user: str) -> MemoryBank:
        model = self._writer if self.language == "en" or self.writer != CHAT_MODEL else None
        return MemoryBank(store, user, language=self.language, model=model, encoder=self.encoder)


def _import(name: str) -> Callable[[], Memory]:
    try:
        found = pkgutil.resolve_name(name)
        inspect.signature(found).bind()
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise MemlibError(f"Cannot use {name} as a class that takes no arguments: {error}.") from error
    return found

"""From a method's name, or a learner's own class, to a fresh memory for one conversation."""

import inspect
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from memlib.datasets.records import Conversation
from memlib.errors import MemlibError
from memlib.evaluation.controls import Oracle, WrongUser
from memlib.memory import Memory
from memlib.methods.baselines import Dense, FullContext, NoMemory, Recent
from memlib.methods.hybrid import Hybrid
from memlib.methods.memorybank import MemoryBank
from memlib.methods.preflstm import PreferenceFilter, PrefLSTM
from memlib.methods.prime import Prime
from memlib.methods.salimory import Policy, SaliMory
from memlib.models.encoder import Encoder
from memlib.models.language import LanguageModel
from memlib.models.scales import CHAT_MODEL, ENCODERS

Method = str | Callable[[], Memory]


@dataclass(frozen=True)
class Arms:
    """The models that all arms of a comparison share."""

    writer: str = CHAT_MODEL
    encoder_name: str | None = None
    language: str = "en"
    cache: bool = False

    def __post_init__(self) -> None:
        if self.language not in ENCODERS:
            raise MemlibError(f"Unknown language {self.language!r}. Choose from {', '.join(ENCODERS)}.")

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.encoder_name or ENCODERS[self.language], remember=True)

    @cached_property
    def filter(self) -> PreferenceFilter:
        return PreferenceFilter.load(remember=True)

    @cached_property
    def policy(self) -> Policy:
        return Policy()

    def build(self, method: Method, conversation: Conversation, everyone: Sequence[Conversation]) -> Memory:
        named: dict[str, Callable[[], Memory]] = {
            "none": NoMemory,
            "recent": Recent,
            "full": FullContext,
            "dense": lambda: Dense(encoder=self.encoder),
            "memorybank": self._memorybank,
            "preflstm": self._preflstm,
            "prime": self._prime,
            "salimory": self._salimory,
            "hybrid": lambda: Hybrid(encoder=self.encoder),
            "hybrid_reranked": lambda: Hybrid(encoder=self.encoder, rerank=True),
            "oracle": lambda: Oracle(conversation),
            "wrong_user": lambda: WrongUser(conversation, everyone, self.encoder),
        }
        if isinstance(method, str) and method not in named and ":" not in method:
            raise MemlibError(f"Unknown method {method!r}. Choose from {', '.join(named)}, or give module:Class.")
        if not isinstance(method, str) and not callable(method):
            raise MemlibError(f"Each user needs a fresh memory: give the class {type(method).__name__}, not an object.")
        memory = (named.get(method) or _import(method))() if isinstance(method, str) else method()
        if not isinstance(memory, Memory):
            raise MemlibError(f"{type(memory).__name__} is not a memory: it needs observe, recall and forget.")
        return memory

    def _preflstm(self) -> PrefLSTM:
        if self.language != "en":
            raise MemlibError("preflstm's filter reads English only.")
        return PrefLSTM(filter=self.filter, encoder=self.encoder)

    def _prime(self) -> Prime:
        if self.language != "en":
            raise MemlibError("prime writes its profiles in English only.")
        return Prime(model=LanguageModel(self.writer, cache=self.cache), encoder=self.encoder)

    def _salimory(self) -> SaliMory:
        if self.language != "en":
            raise MemlibError("salimory's policy reads English only.")
        return SaliMory(policy=self.policy, encoder=self.encoder)

    def _memorybank(self) -> MemoryBank:
        writes_language = self.language == "en" or self.writer != CHAT_MODEL
        model = LanguageModel(self.writer, cache=self.cache) if writes_language else None
        return MemoryBank(language=self.language, model=model, encoder=self.encoder)


def _import(name: str) -> Callable[[], Memory]:
    try:
        found = pkgutil.resolve_name(name)
        inspect.signature(found).bind()
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise MemlibError(f"Cannot use {name} as a class that takes no arguments: {error}.") from error
    return found

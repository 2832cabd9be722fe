"""One interface to causal and encoder-decoder language models: generate, stream and score."""

import functools
import gc
import hashlib
import json
import math
import re
import sqlite3
import sys
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import astuple, dataclass, field
from itertools import groupby
from pathlib import Path
from threading import Event, RLock
from typing import Any
from weakref import WeakValueDictionary

import torch
from jinja2 import TemplateError
from scipy.special import softmax
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer, TextIteratorStreamer

from memlib.memory import MemlibError
from memlib.models.cpu import one_token_at_a_time, release_workers, sharing_cores
from memlib.models.loading import (
    CHAT_MODEL,
    LOADING,
    best_device,
    best_dtype,
    fetching,
    fingerprint,
    is_endpoint,
    seeded,
    weights_key,
)
from memlib.models.thoughts import after_thoughts, without_thoughts
from memlib.paths import cache_folder, progress
from memlib.store import exclusive
lazy from memlib.models.served import ServedModel

BATCH_PROMPTS = 48
BATCH_TOKENS = 12_000
# Answers are short, so reading is the cost, and that is fastest while it fits in the processor's cache.
ENCODER_DECODER_BATCH_TOKENS = 4_000

NEXT_TURN = "\nUser:"  # where a model with no chat template has finished its reply
# The families that are tested to read a cached start, or a tree of starts, as they read a whole text.
SHARING_FAMILIES = ("llama", "smollm3", "mistral", "qwen2", "qwen3", "gemma2", "gemma3_text", "phi", "phi3", "gpt2")

_loaded: WeakValueDictionary[str, _Shared] = WeakValueDictionary()


# What goes into a language model, what comes out, and a cache for slow output.


@dataclass(frozen=True)
class Prompt:
    text: str
    system: str = ""
    opening: str = ""  # the first words of the reply, for the model to continue
    adapter: str | None = None
    soft_prompt: Any = None


@dataclass(frozen=True)
class Reply:
    text: str
    finished: bool  # False if it ran into the token limit
    seconds: float  # its share of its batch's time


_is_private = ContextVar("is_private", default=False)


@contextmanager
def privately() -> Iterator[None]:
    """For work on a user's own words: no model's output is written to a cache on disk."""
    with _is_private.set(True):
        yield


class OutputCache:
    """Slow output on disk, so that a long run resumes, or in memory if `path` is None.

    `forget` does not reach it: use it for benchmarks only.
    """

    def __init__(self, path: Path | None) -> None:
        self.lock, self._path = RLock(), path
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(mode=0o600)
        self._db = sqlite3.connect(path or ":memory:", timeout=60, check_same_thread=False)
        self._db.execute("CREATE TABLE IF NOT EXISTS replies (key BLOB PRIMARY KEY, reply TEXT) WITHOUT ROWID")

    @exclusive
    def get(self, request: str) -> Any:
        row = self._db.execute("SELECT reply FROM replies WHERE key = ?", (_digest(request),)).fetchone()
        return row[0] if row else None

    @exclusive
    def put(self, outputs: Iterable[tuple[str, Any]]) -> None:
        if self._path and _is_private.get():
            return
        with self._db:
            rows = [(_digest(request), output) for request, output in outputs]
            self._db.executemany("INSERT OR REPLACE INTO replies VALUES (?, ?)", rows)


class ReplyCache(OutputCache):
    def get(self, request: str) -> Reply | None:
        kept = super().get(request)
        return Reply(*json.loads(kept)) if kept else None

    def put(self, outputs: Iterable[tuple[str, Reply]]) -> None:
        super().put((request, json.dumps(astuple(reply))) for request, reply in outputs)


def _digest(request: str) -> bytes:
    return hashlib.sha256(request.encode()).digest()


def load_network(name: str) -> Any:
    """A fresh copy of a model's weights, on the best device. The copy in `LanguageModel` is shared, and frozen."""
    if best_device().type != "cpu":
        gc.collect()  # a model that peft has wrapped is freed only by this
    with fetching(name):
        config = AutoConfig.from_pretrained(name)
        if getattr(config, "dense_act_fn", None) == "gelu_new":
            config.dense_act_fn = "gelu_pytorch_tanh"  # the same function in one kernel instead of eight
        kind = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
        network = kind.from_pretrained(name, config=config, dtype=best_dtype()).to(best_device()).eval()
    # Given a slice of a batch, a frozen linear layer copies its whole weight once for each row.
    network.get_output_embeddings().register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
    return network


@dataclass
class _Shared:
    """One frozen copy of a model's weights. It is freed with the last `LanguageModel` that has used it."""

    key: str
    network: Any
    lock: RLock = field(default_factory=RLock)


def require_room(config: Any, tokens: int) -> int:
    """How many more tokens the model can read after these."""
    limit = getattr(config.get_text_config(), "max_position_embeddings", None) or sys.maxsize
    if tokens > limit:
        raise MemlibError(f"The prompt has {tokens} tokens, and the model reads {limit}. Recall less.")
    return limit - tokens


class LanguageModel:
    """A hub name, a folder, or an endpoint as URL#MODEL. Its weights load on first use, and are shared by name.

    With `cache=True`, replies are kept on disk and an interrupted run resumes.
    """

    def __new__(cls, name: str = CHAT_MODEL, *_: Any, **__: Any) -> LanguageModel:
        return super().__new__(ServedModel if is_endpoint(name) else cls)

    def __init__(self, name: str = CHAT_MODEL, *, cache: bool = False) -> None:
        self.name, self.is_cached = str(name), cache
        self._cache = ReplyCache(cache_folder() / "replies.db") if cache else None
        self._held: _Shared | None = None

    @property
    def _shared(self) -> _Shared:
        """By a key that changes when weights are retrained in the same folder."""
        key = weights_key(self.name)
        if self._held is None or self._held.key != key:
            with LOADING:
                self._held = _loaded.get(key) or _Shared(key, load_network(self.name).requires_grad_(False))
                _loaded[key] = self._held
        return self._held

    @property
    def network(self) -> Any:
        return self._shared.network

    @property
    def lock(self) -> RLock:
        """Held by whoever runs, hooks or copies the shared network."""
        return self._shared.lock

    @functools.cached_property
    def config(self) -> Any:
        with fetching(self.name):
            return AutoConfig.from_pretrained(self.name)

    @functools.cached_property
    def tokenizer(self) -> Any:
        with fetching(self.name):
            return AutoTokenizer.from_pretrained(self.name)

    @functools.cached_property
    def _control_tokens(self) -> re.Pattern[str]:
        tokens = [token.content for token in self.tokenizer.added_tokens_decoder.values() if token.content.strip()]
        return re.compile("|".join(map(re.escape, tokens)) or "(?!)")

    def _as_text(self, text: str) -> str:
        """Split any control token, such as <|im_end|>, so that the model reads it as characters."""
        return self._control_tokens.sub(lambda match: f"{match[0][0]} {match[0][1:]}", text)

    def render(self, prompt: Prompt) -> str:
        """The exact text that the model reads."""
        system, text, opening = map(self._as_text, (prompt.system, prompt.text, prompt.opening))
        if self._is_untemplated:
            return f"{system}{NEXT_TURN} {text}\nAssistant:\n{opening}".lstrip()
        if not self.tokenizer.chat_template:
            return "\n".join(part for part in (system, text, opening) if part)
        if system and not self._has_system_role:
            system, text = "", f"{system}\n\n{text}"
        return self._templated(system, text) + opening

    def _templated(self, system: str, text: str) -> str:
        """With thinking switched off, or closed at once where the template has no switch."""
        messages = [{"role": "system", "content": system}] * bool(system) + [{"role": "user", "content": text}]
        settings = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": False}
        rendered = self.tokenizer.apply_chat_template(messages, **settings)
        return rendered + "\n</think>\n\n" * rendered.rstrip().endswith("<think>")

    @functools.cached_property
    def _has_system_role(self) -> bool:
        """Some templates raise an error for one, and some leave it out."""
        try:
            return "memlib" in self._templated("memlib", "Hello")
        except TemplateError:
            return False

    @property
    def _is_untemplated(self) -> bool:
        return not (self.tokenizer.chat_template or self.config.is_encoder_decoder)

    def prompt_ids(self, prompt: Prompt) -> list[int]:
        return self.tokenizer.encode(self.render(prompt), add_special_tokens=not self.tokenizer.chat_template)

    def text_ids(self, text: str) -> list[int]:
        return self.tokenizer.encode(self._as_text(text), add_special_tokens=False)

    def generate(self, prompts: Sequence[Prompt | str], max_tokens: int = 64, **decoding: Any) -> list[Reply]:
        """Replies, in batches of like length: greedy, or sampled if `seed=` is given.

        The rest of `decoding` goes to transformers' `generate`.
        """
        if isinstance(prompts, str | Prompt):
            raise MemlibError("generate takes a list of prompts: write [prompt].")
        asked = [Prompt(prompt) if isinstance(prompt, str) else prompt for prompt in prompts]
        requests = [self._request(prompt, max_tokens, decoding) for prompt in asked]
        replies = {request: reply for request in requests if self._cache and (reply := self._cache.get(request))}
        waiting = {request: prompt for request, prompt in zip(requests, asked, strict=True) if request not in replies}
        for batch in progress(self._batches(waiting), "Writing"):
            written = self._generate_batch([waiting[request] for request in batch], max_tokens, decoding)
            replies.update(zip(batch, written, strict=True))
            if self._cache:
                self._cache.put(zip(batch, written, strict=True))
        return [replies[request] for request in requests]

    def _request(self, prompt: Prompt, *settings: Any) -> str:
        """All that a reply depends on, so that weights retrained in the same folder are not served old replies."""
        soft_prompt = None if prompt.soft_prompt is None else prompt.soft_prompt.tolist()
        return repr((self._weights(prompt), self.render(prompt), soft_prompt, settings))

    def _weights(self, prompt: Prompt) -> list[str]:
        return [weights_key(source) for source in (self.name, prompt.adapter) if source]

    def _batches(self, prompts: dict[str, Prompt]) -> Sequence[Sequence[str]]:
        """Longest first, so that little is padded. A batch shares one adapter."""
        order = sorted((prompt.adapter or "", -len(self.prompt_ids(prompt)), key) for key, prompt in prompts.items())
        batches: list[list[str]] = []
        for _, group in groupby(order, key=lambda row: row[0]):
            room = 0
            for _, minus_length, request in group:
                if not room:
                    is_causal = not self.config.is_encoder_decoder
                    tokens = min(BATCH_TOKENS, tokens_that_fit(self)) if is_causal else ENCODER_DECODER_BATCH_TOKENS
                    room = max(1, min(BATCH_PROMPTS, tokens // max(1, -minus_length)))
                    batches.append([])
                batches[-1].append(request)
                room -= 1
        return batches

    def _generate_batch(self, prompts: Sequence[Prompt], max_tokens: int, decoding: dict[str, Any]) -> list[Reply]:
        network, end = self.network, self.tokenizer.eos_token_id
        started = time.perf_counter()
        settings = {"do_sample": "seed" in decoding, "pad_token_id": end} | decoding
        if (thought := self.tokenizer.added_tokens_encoder.get("<think>")) is not None:
            settings.setdefault("suppress_tokens", [thought])
        if self._is_untemplated:
            settings.setdefault("stopping_criteria", [self._has_begun_next_turn])
        seed = zlib.crc32(f"{settings.pop('seed', '')} {self.render(prompts[0])}".encode())
        with self.using(prompts[0].adapter), seeded(seed) if "seed" in decoding else nullcontext():
            inputs = self._inputs(prompts)
            room = require_room(network.config, inputs["attention_mask"].shape[1]) + 1
            with one_token_at_a_time(network):
                output = network.generate(**inputs, max_new_tokens=min(max_tokens, room), **settings)
        given = 1 if network.config.is_encoder_decoder else inputs["attention_mask"].shape[1] * ("input_ids" in inputs)
        seconds = (time.perf_counter() - started) / len(prompts)
        stops = network.generation_config.eos_token_id
        ends = {end, *(stops if isinstance(stops, list) else [stops])}
        replies = []
        for prompt, ids in zip(prompts, output[:, given:].tolist(), strict=True):
            text, cut = self.tokenizer.decode(ids, skip_special_tokens=True), ""
            if self._is_untemplated:
                text, cut, _ = text.partition(NEXT_TURN)
            text = self._opening(prompt) + without_thoughts(text)
            replies.append(Reply(text.strip(), bool(cut) or not ends.isdisjoint(ids), seconds))
        return replies

    def _has_begun_next_turn(self, ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        tails = self.tokenizer.decode(ids[:, -len(NEXT_TURN) :].tolist())
        return ids.new_tensor([tail.endswith(NEXT_TURN) for tail in tails]).bool()

    def _opening(self, prompt: Prompt) -> str:
        """An encoder-decoder starts a new text, so it writes no space after the opening."""
        return prompt.opening + " " * bool(prompt.opening and self.network.config.is_encoder_decoder)

    def stream(self, prompt: Prompt, max_tokens: int = 96, **decoding: Any) -> Iterator[str]:
        """The reply, piece by piece as it is written."""
        if self._is_untemplated:  # it may go on to write the user's next turn, which must not be shown
            return iter([self._generate_batch([prompt], max_tokens, decoding)[0].text])
        return after_thoughts(self._pieces(prompt, max_tokens, decoding))

    def _pieces(self, prompt: Prompt, max_tokens: int, decoding: dict[str, Any]) -> Iterator[str]:
        streamer = TextIteratorStreamer(self.tokenizer, skip_prompt=True, skip_special_tokens=True)
        opening, abandoned = self._opening(prompt), Event()
        decoding |= {"streamer": streamer, "stopping_criteria": [lambda *_, **__: abandoned.is_set()]}
        release_workers()
        with ThreadPoolExecutor(1) as pool:
            writing = pool.submit(self._generate_batch, [prompt], max_tokens, decoding)
            writing.add_done_callback(lambda _: streamer.on_finalized_text("", stream_end=True))
            try:
                yield opening
                yield from filter(None, streamer)
            finally:
                abandoned.set()
            writing.result()

    def score(self, prompt: Prompt | str, candidates: Sequence[str]) -> list[float]:
        """Each candidate's log-probability as the reply. The prompt is read once and shared."""
        prompt = Prompt(prompt) if isinstance(prompt, str) else prompt
        network, rows = self.network, [self.text_ids(candidate) for candidate in candidates]
        if not rows or not all(rows):
            raise MemlibError("Scoring needs at least one candidate, and none may be empty.")
        ids, mask = self._pad([torch.tensor(row, device=network.device) for row in rows], "right")
        with self.using(prompt.adapter):
            if network.config.is_encoder_decoder:
                read = network.get_encoder()(**self._inputs([prompt])).last_hidden_state
                logits = network(encoder_outputs=(read.expand(len(rows), -1, -1),), labels=ids).logits
            elif network.config.model_type not in SHARING_FAMILIES:
                logits = torch.cat([self._logits_after(prompt, row) for row in ids])
            else:
                read = network(**self._inputs([prompt]), logits_to_keep=1, use_cache=True)
                logits = read.logits.expand(len(rows), -1, -1)
                if ids.shape[1] > 1:
                    read.past_key_values.batch_repeat_interleave(len(rows))
                    logits = torch.cat([logits, network(ids[:, :-1], cache=read.past_key_values).logits], 1)
        log_probabilities = logits.float().log_softmax(-1).gather(2, ids[..., None])[..., 0]
        return (log_probabilities * mask).sum(1).tolist()

    def _logits_after(self, prompt: Prompt, ids: torch.Tensor) -> torch.Tensor:
        embedded = torch.cat([self._embedded(prompt), self.network.get_input_embeddings()(ids[:-1])])
        return self.network(inputs_embeds=embedded[None], use_cache=False).logits[:, -len(ids) :]

    def choose(self, prompt: Prompt, options: Sequence[str]) -> Reply:
        """The likeliest of these replies. It is cached as a written reply is."""
        request, started = self._request(prompt, "choose", list(options)), time.perf_counter()
        if self._cache and (reply := self._cache.get(request)):
            return reply
        scores = self.option_scores(prompt, options)
        reply = Reply(options[scores.index(max(scores))], True, time.perf_counter() - started)
        if self._cache:
            self._cache.put([(request, reply)])
        return reply

    def option_scores(self, prompt: Prompt, options: Sequence[str]) -> list[float]:
        """As `score`, for whole words: after an opening, an option follows a space."""
        return self.score(prompt, [" " * bool(prompt.opening) + option for option in options])

    def _inputs(self, prompts: Sequence[Prompt]) -> dict[str, torch.Tensor]:
        has_soft_prompts = any(prompt.soft_prompt is not None for prompt in prompts)
        rows = [self._embedded(prompt) if has_soft_prompts else self._ids(prompt) for prompt in prompts]
        padded, mask = self._pad(rows, "right" if self.network.config.is_encoder_decoder else "left")
        return {"inputs_embeds" if has_soft_prompts else "input_ids": padded, "attention_mask": mask}

    def _ids(self, prompt: Prompt) -> torch.Tensor:
        ids = self.prompt_ids(prompt)
        require_room(self.network.config, len(ids))
        return torch.tensor(ids, device=self.network.device)

    def _embedded(self, prompt: Prompt) -> torch.Tensor:
        row = self.network.get_input_embeddings()(self._ids(prompt))
        return row if prompt.soft_prompt is None else torch.cat([prompt.soft_prompt.to(row), row])

    def _pad(self, rows: list[torch.Tensor], side: str) -> tuple[torch.Tensor, torch.Tensor]:
        masks = [torch.ones(len(row), dtype=torch.long, device=row.device) for row in rows]
        padded, mask = (pad_sequence(part, batch_first=True, padding_side=side) for part in (rows, masks))
        return padded, mask

    @contextmanager
    def using(self, adapter: str | None) -> Iterator[None]:
        """Switch an adapter on for one call only, so that it never reaches another user's prompt."""
        network, lock = self.network, self.lock
        # A stream writes on its own thread, and the switch is shared by all who use these weights.
        with lock:
            if adapter is not None:
                _attach(network, adapter)
            try:
                with torch.inference_mode(), sharing_cores():
                    yield
            finally:
                if adapter is not None:
                    network.disable_adapters()

    def unload(self, adapter: str) -> None:
        """Drop this adapter's weights from the shared model, if it holds them."""
        if loaded := _loaded.get(weights_key(self.name)):
            with loaded.lock:
                if fingerprint(adapter) in getattr(loaded.network, "peft_config", {}):
                    _detach(loaded.network)


def tokens_that_fit(model: LanguageModel, gigabytes: float = 1) -> int:
    """How many tokens' keys and values take this much memory."""
    config = model.config.get_text_config()
    heads = getattr(config, "num_attention_heads", 1)
    width = config.hidden_size * (getattr(config, "num_key_value_heads", None) or heads) / heads
    return math.ceil(1e9 * gigabytes / (2 * config.num_hidden_layers * width * model.network.dtype.itemsize))


def _attach(network: Any, adapter: str) -> None:
    """Make this the network's only adapter, and switch it on."""
    name = fingerprint(adapter)
    if name not in getattr(network, "peft_config", {}):
        _detach(network)
        try:
            with fetching(adapter):
                network.load_adapter(adapter, adapter_name=name)
        except BaseException:
            _detach(network)  # or the next call would take its untrained layers for the adapter
            raise
    network.set_adapter(name)
    network.enable_adapters()


def _detach(network: Any) -> None:
    if getattr(network, "_hf_peft_config_loaded", False):
        network.delete_adapter(list(network.peft_config))


# A model's verdict as a probability. Nothing is parsed, so nothing can be misparsed.


def chance_of_yes(model: LanguageModel, question: str) -> float:
    return float(softmax(model.score(question, ["yes", "Yes", "no", "No"]))[:2].sum())

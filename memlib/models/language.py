"""One interface to causal and encoder-decoder language models: generate, stream and score."""

import functools
import re
import time
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import groupby
from threading import Event, RLock
from typing import Any

import torch
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer, TextIteratorStreamer

from memlib.errors import MemlibError
from memlib.models import attention
from memlib.models.checkpoints import fingerprint
from memlib.models.kernels import one_token_at_a_time, release_workers
from memlib.models.loading import best_device, best_dtype, fetching, is_endpoint
from memlib.models.replies import Prompt, Reply, ReplyCache
from memlib.models.scales import CHAT_MODEL
from memlib.paths import cache_folder
from memlib.progress import progress
from memlib.sequences import shared_start
lazy from memlib.models.served import ServedModel

BATCH_PROMPTS = 48
BATCH_TOKENS = 12_000
# Answers are short, so reading is the cost, and that is fastest while it fits in the processor's cache.
ENCODER_DECODER_BATCH_TOKENS = 4_000

_loaded: dict[tuple[str, str], tuple[Any, RLock]] = {}


def load_network(name: str) -> Any:
    """A fresh copy of a model's weights, on the best device. Train this; the copy in `LanguageModel` is shared."""
    with fetching(name):
        config = AutoConfig.from_pretrained(name)
        if getattr(config, "dense_act_fn", None) == "gelu_new":
            config.dense_act_fn = "gelu_pytorch_tanh"  # the same function in one kernel instead of eight
        kind = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
        network = kind.from_pretrained(name, config=config, dtype=best_dtype()).to(best_device()).eval()
    if network.config._attn_implementation == "sdpa":
        network.set_attn_implementation(attention.NAME)
    # Given a slice of a batch, a frozen linear layer copies its whole weight once for each row.
    network.get_output_embeddings().register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
    return network


def _shared_network(name: str, weights: str) -> tuple[Any, RLock]:
    """The weights' fingerprint is part of the key, so that weights retrained in the same folder are loaded again."""
    if (name, weights) not in _loaded:
        _loaded.setdefault((name, weights), (load_network(name), RLock()))
    return _loaded[name, weights]


class LanguageModel:
    """A hub name, a folder, or an endpoint as URL#MODEL. Its weights load on first use, once for each process.

    With `cache=True`, replies are kept on disk and an interrupted run resumes.
    """

    def __new__(cls, name: str = CHAT_MODEL, *_: Any, **__: Any) -> LanguageModel:
        return super().__new__(ServedModel if is_endpoint(name) else cls)

    def __init__(self, name: str = CHAT_MODEL, *, cache: bool = False) -> None:
        self.name, self.is_cached = str(name), cache
        self._cache = ReplyCache(cache_folder() / "replies.db") if cache else None

    @property
    def network(self) -> Any:
        return _shared_network(self.name, fingerprint(self.name))[0]

    @property
    def lock(self) -> RLock:
        """Held by whoever runs, hooks or copies the shared network."""
        return _shared_network(self.name, fingerprint(self.name))[1]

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
        if not self.tokenizer.chat_template:
            return "\n".join(part for part in (system, text, opening) if part)
        messages = [{"role": "system", "content": system}] * bool(system) + [{"role": "user", "content": text}]
        return self.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True) + opening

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
        return [fingerprint(source) for source in (self.name, prompt.adapter) if source]

    def _batches(self, prompts: dict[str, Prompt]) -> list[list[str]]:
        """Longest first, so that little is padded. A batch shares one adapter."""
        order = sorted((prompt.adapter or "", -len(self.prompt_ids(prompt)), key) for key, prompt in prompts.items())
        batches: list[list[str]] = []
        for _, group in groupby(order, key=lambda row: row[0]):
            room = 0
            for _, minus_length, request in group:
                if not room:
                    tokens = ENCODER_DECODER_BATCH_TOKENS if self.network.config.is_encoder_decoder else BATCH_TOKENS
                    room = max(1, min(BATCH_PROMPTS, tokens // max(1, -minus_length)))
                    batches.append([])
                batches[-1].append(request)
                room -= 1
        return batches

    def _generate_batch(self, prompts: Sequence[Prompt], max_tokens: int, decoding: dict[str, Any]) -> list[Reply]:
        network, end = self.network, self.tokenizer.eos_token_id
        started = time.perf_counter()
        settings = {"max_new_tokens": max_tokens, "do_sample": "seed" in decoding, "pad_token_id": end} | decoding
        with self.using(prompts[0].adapter), torch.random.fork_rng([], enabled="seed" in decoding):
            if "seed" in decoding:
                torch.manual_seed(zlib.crc32(f"{settings.pop('seed')} {self.render(prompts[0])}".encode()))
            inputs = self._after_shared_start(prompts) or self._inputs(prompts)
            with one_token_at_a_time(network), self._after_earlier_prompt(prompts) as resumed:
                output = network.generate(**inputs, **resumed, **settings)
        given = 1 if network.config.is_encoder_decoder else inputs["attention_mask"].shape[1] * ("input_ids" in inputs)
        seconds = (time.perf_counter() - started) / len(prompts)
        stops = network.generation_config.eos_token_id
        ends = {end, *(stops if isinstance(stops, list) else [stops])}
        replies = []
        for prompt, ids in zip(prompts, output[:, given:].tolist(), strict=True):
            text = self._opening(prompt) + self.tokenizer.decode(ids, skip_special_tokens=True)
            replies.append(Reply(text.strip(), not ends.isdisjoint(ids), seconds))
        return replies

    def _opening(self, prompt: Prompt) -> str:
        """An encoder-decoder starts a new text, so it writes no space after the opening."""
        return prompt.opening + " " * bool(prompt.opening and self.network.config.is_encoder_decoder)

    def stream(self, prompt: Prompt, max_tokens: int = 96, **decoding: Any) -> Iterator[str]:
        """The reply, piece by piece as it is written."""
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
        ids, mask = self._pad([torch.tensor(row) for row in rows], "right")
        with self.using(prompt.adapter):
            if network.config.is_encoder_decoder:
                read = network.get_encoder()(**self._inputs([prompt])).last_hidden_state
                logits = network(encoder_outputs=(read.expand(len(rows), -1, -1),), labels=ids).logits
            else:
                read = network(**self._inputs([prompt]), logits_to_keep=1, use_cache=True)
                logits = read.logits.expand(len(rows), -1, -1)
                if ids.shape[1] > 1:
                    read.past_key_values.batch_repeat_interleave(len(rows))
                    logits = torch.cat([logits, network(ids[:, :-1], cache=read.past_key_values).logits], 1)
        log_probabilities = logits.float().log_softmax(-1).gather(2, ids[..., None])[..., 0]
        return (log_probabilities * mask).sum(1).tolist()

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
        rows = [torch.tensor(self.prompt_ids(prompt), device=self.network.device) for prompt in prompts]
        has_soft_prompts = any(prompt.soft_prompt is not None for prompt in prompts)
        if has_soft_prompts:
            rows = [self.network.get_input_embeddings()(row) for row in rows]
            rows = [
                row if prompt.soft_prompt is None else torch.cat([prompt.soft_prompt.to(row), row])
                for prompt, row in zip(prompts, rows, strict=True)
            ]
        padded, mask = self._pad(rows, "right" if self.network.config.is_encoder_decoder else "left")
        return {"inputs_embeds" if has_soft_prompts else "input_ids": padded, "attention_mask": mask}

    def _after_shared_start(self, prompts: Sequence[Prompt]) -> dict[str, Any] | None:
        """Where a batch's prompts are mostly the same, their start is read once, and the padding goes after it."""
        if (
            len(prompts) < 2
            or self.network.config.is_encoder_decoder
            or any(p.soft_prompt is not None for p in prompts)
        ):
            return None
        rows = [self.prompt_ids(prompt) for prompt in prompts]
        shared = shared_start([row[:-1] for row in rows])
        if 2 * len(shared) < max(map(len, rows)):
            return None
        ids, mask = self._pad([torch.tensor(row[len(shared) :]) for row in rows], "left")
        start = ids.new_tensor([shared])
        cache = self.network(start, logits_to_keep=1, use_cache=True).past_key_values
        cache.batch_repeat_interleave(len(rows))
        ids, mask = torch.cat([start.expand(len(rows), -1), ids], 1), pad(mask, (len(shared), 0), value=1)
        return {"input_ids": ids, "attention_mask": mask, "cache": cache}

    @contextmanager
    def _after_earlier_prompt(self, prompts: Sequence[Prompt]) -> Iterator[dict[str, Any]]:
        [prompt, *others] = prompts
        if others or not prompt.earlier or prompt.soft_prompt is not None or self.network.config.is_encoder_decoder:
            yield {}
        else:
            with prompt.earlier.reading(self.prompt_ids(prompt), self.network, self._weights(prompt)) as cache:
                yield {"cache": cache}

    def _pad(self, rows: list[torch.Tensor], side: str) -> tuple[torch.Tensor, torch.Tensor]:
        masks = [torch.ones(len(row), dtype=torch.long) for row in rows]
        padded, mask = (pad_sequence(part, batch_first=True, padding_side=side) for part in (rows, masks))
        return padded.to(self.network.device), mask.to(self.network.device)

    @contextmanager
    def using(self, adapter: str | None) -> Iterator[None]:
        """Switch an adapter on for one call only, so that it never reaches another user's prompt."""
        network, lock = _shared_network(self.name, fingerprint(self.name))
        # A stream writes on its own thread, and the switch is shared by all who use these weights.
        with lock:
            if adapter is not None:
                _attach(network, adapter)
            try:
                with torch.inference_mode():
                    yield
            finally:
                if adapter is not None:
                    network.disable_adapters()

    def unload(self, adapter: str) -> None:
        """Drop this adapter's weights from the shared model, if it holds them."""
        if loaded := _loaded.get((self.name, fingerprint(self.name))):
            with loaded[1]:
                if fingerprint(adapter) in getattr(loaded[0], "peft_config", {}):
                    _detach(loaded[0])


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

"""A language model behind an OpenAI-compatible endpoint, named as URL#MODEL. It gives text, and nothing else."""

import functools
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import openai

from memlib.errors import MemlibError
from memlib.models.language import LanguageModel
from memlib.models.loading import require_weights
from memlib.models.replies import Prompt, Reply
from memlib.models.scales import SMALL_MODEL
from memlib.sequences import chunks

KEY = "OPENAI_API_KEY"
REQUESTS_AT_ONCE = 4


class ServedModel(LanguageModel):
    """`LanguageModel("http://localhost:11434/v1#llama3.2")` makes one."""

    def __init__(self, name: str, *, cache: bool = False) -> None:
        address = urlsplit(name)
        # The name is written into stores and results, so it must hold no secret.
        if "@" in address.netloc or address.query:
            raise MemlibError(f"An endpoint's address may hold no password or query. Put the key in {KEY}.")
        super().__init__(name, cache=cache)
        self._url, _, self._model = name.partition("#")
        if not self._model:
            raise MemlibError(f"Name the endpoint's model after a #, as in {self._url}#llama3.2")
        self._client = openai.OpenAI(base_url=self._url, api_key=os.environ.get(KEY, "").strip() or "none")

    @functools.cached_property
    def tokenizer(self) -> Any:
        """An endpoint does not share its own, so budgets are counted with a stand-in."""
        return LanguageModel(SMALL_MODEL).tokenizer

    def render(self, prompt: Prompt) -> str:
        return "\n\n".join(f"{message['role']}: {message['content']}" for message in self._messages(prompt))

    def score(self, prompt: Prompt | str, candidates: Sequence[str]) -> list[float]:
        raise MemlibError(f"This needs log-probabilities, which the endpoint {self.name} does not give.")

    def choose(self, prompt: Prompt, options: Sequence[str]) -> Reply:
        """The one option that the reply names. A reply that names none, or several, is a format failure."""
        asked = "\n".join([prompt.text, "Reply with one of these, and nothing else:", *options])
        [reply] = self.generate(
            [replace(prompt, text=asked, opening="")], max(len(self.text_ids(one)) for one in options) + 8
        )
        named = [option for option in options if option.lower() in reply.text.lower()]
        longest = max(named, key=len, default="")
        is_clear = bool(named) and all(option.lower() in longest.lower() for option in named)
        return replace(reply, text=longest if is_clear else reply.text, finished=is_clear)

    def stream(self, prompt: Prompt, max_tokens: int = 96, **decoding: Any) -> Iterator[str]:
        with self._explained(), self._ask(prompt, max_tokens, decoding, stream=True) as chunks:
            yield from (chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)

    def _batches(self, prompts: dict[str, Prompt]) -> list[list[str]]:
        requests = list(prompts)
        return chunks(requests, REQUESTS_AT_ONCE)

    def _generate_batch(self, prompts: Sequence[Prompt], max_tokens: int, decoding: dict[str, Any]) -> list[Reply]:
        started = time.perf_counter()
        with self._explained(), ThreadPoolExecutor(len(prompts)) as pool:
            choices = list(pool.map(lambda prompt: self._ask(prompt, max_tokens, decoding).choices[0], prompts))
        seconds = (time.perf_counter() - started) / len(prompts)
        return [Reply((one.message.content or "").strip(), one.finish_reason == "stop", seconds) for one in choices]

    def _ask(self, prompt: Prompt, max_tokens: int, decoding: dict[str, Any], stream: bool = False) -> Any:
        if prompt.adapter is not None or prompt.soft_prompt is not None:
            require_weights(self.name)
        sampling = {"temperature": float("seed" in decoding)}
        sampling |= {name: decoding[name] for name in ("seed", "temperature", "top_p") if name in decoding}
        request = {"model": self._model, "messages": self._messages(prompt), "max_tokens": max_tokens, "stream": stream}
        return self._client.chat.completions.create(**request, **sampling)  # type: ignore[call-overload]

    def _messages(self, prompt: Prompt) -> list[dict[str, str]]:
        # Few servers continue a reply that is begun for them, so the opening is asked for.
        text = prompt.text + f"\n\nBegin your reply with: {prompt.opening}" * bool(prompt.opening)
        said = {"system": prompt.system, "user": text}
        return [{"role": role, "content": self._as_text(one)} for role, one in said.items() if one or role == "user"]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (openai.OpenAIError, AttributeError, IndexError, TypeError, ValueError) as error:
            # A server may quote the key back, so the cause is not chained either.
            cause = str(error) if isinstance(error, openai.OpenAIError) else "its reply is not a chat completion"
            if isinstance(error, openai.APIStatusError):
                cause = f"status {error.status_code}, {error.body}"
            cause = cause.replace(self._client.api_key, f"${KEY}") if os.environ.get(KEY) else cause
            raise MemlibError(
                f"The endpoint {self.name} failed: {cause[:300].rstrip('.')}. Check the address, the model and {KEY}."
            ) from None

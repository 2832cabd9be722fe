"""A language model behind an OpenAI-compatible endpoint, named as URL#MODEL. It gives text, and nothing else."""

import functools
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import batched
from typing import Any
from urllib.parse import urlsplit

import openai

from memlib.memory import MemlibError
from memlib.models.language import LanguageModel, Prompt, Reply
from memlib.models.loading import SMALL_MODEL, require_weights
from memlib.models.thoughts import after_thoughts, without_thoughts

REQUESTS_AT_ONCE = 4
THINKING_TOKENS = 4096  # on top of a reply's own, once a model has been seen to think


class ServedModel(LanguageModel):
    """`LanguageModel("http://localhost:11434/v1#llama3.2")` makes one."""

    def __init__(self, name: str, *, cache: bool = False) -> None:
        address = urlsplit(name)
        # A key goes only where it was meant for.
        is_openai = address.scheme == "https" and f".{address.hostname}".endswith(".api.openai.com")
        self._key_name = "OPENAI_API_KEY" if is_openai else "MEMLIB_API_KEY"
        # The name is written into stores and results, so it must hold no secret.
        if "@" in address.netloc or address.query:
            raise MemlibError(f"An endpoint's address may hold no password or query. Put the key in {self._key_name}.")
        super().__init__(name, cache=cache)
        self._url, _, self._model = name.partition("#")
        if not self._model:
            raise MemlibError(f"Name the endpoint's model after a #, as in {self._url}#llama3.2")
        self._key = os.environ.get(self._key_name, "").strip()
        self._client = openai.OpenAI(base_url=self._url, api_key=self._key or "none")
        if not is_openai:
            self._client.organization = self._client.project = self._client.admin_api_key = None
        self._refused: set[str] = set()  # settings that this server has turned down
        self._thinks = False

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
        had_room, has_answered = self._thinks, False
        for piece in after_thoughts(self._pieces(prompt, max_tokens, decoding)):
            has_answered = True
            yield piece
        if not has_answered:
            if had_room or not self._thinks:
                raise self._silence()
            yield from self.stream(prompt, max_tokens, **decoding)

    def _pieces(self, prompt: Prompt, max_tokens: int, decoding: dict[str, Any]) -> Iterator[str]:
        written = ""
        with self._explained(), self._ask(prompt, max_tokens, decoding, stream=True) as chunks:
            for choice in (chunk.choices[0] for chunk in chunks if chunk.choices):
                written += choice.delta.content or ""
                self._notice_thinking(choice.delta, written, choice.finish_reason)
                yield choice.delta.content or ""

    def _notice_thinking(self, message: Any, written: str, finish_reason: str | None) -> None:
        """Some servers send the thoughts in a field of their own, some in the text, and OpenAI's not at all."""
        has_field = getattr(message, "reasoning", None) or getattr(message, "reasoning_content", None)
        if has_field or (finish_reason == "length" and not written.strip()) or without_thoughts(written) != written:
            self._thinks = True

    def _silence(self) -> MemlibError:
        cause = f": it was still thinking after {THINKING_TOKENS} tokens" * self._thinks
        return MemlibError(f"The endpoint {self.name} gave no answer{cause}. Try again, or name another model.")

    def _batches(self, prompts: dict[str, Prompt]) -> Sequence[Sequence[str]]:
        return list(batched(prompts, REQUESTS_AT_ONCE, strict=False))

    def _generate_batch(self, prompts: Sequence[Prompt], max_tokens: int, decoding: dict[str, Any]) -> list[Reply]:
        started = time.perf_counter()
        with self._explained(), ThreadPoolExecutor(len(prompts)) as pool:
            answers = list(pool.map(lambda prompt: self._answer(prompt, max_tokens, decoding), prompts))
        if all(answer == ("", False) for answer in answers):
            raise self._silence()
        return [Reply(*answer, (time.perf_counter() - started) / len(prompts)) for answer in answers]

    def _answer(self, prompt: Prompt, max_tokens: int, decoding: dict[str, Any]) -> tuple[str, bool]:
        """The reply, and whether it ended by itself."""
        had_room, choice = self._thinks, self._ask(prompt, max_tokens, decoding).choices[0]
        self._notice_thinking(choice.message, written := choice.message.content or "", choice.finish_reason)
        if choice.finish_reason == "length" and self._thinks and not had_room:
            return self._answer(prompt, max_tokens, decoding)
        return without_thoughts(written).strip(), choice.finish_reason == "stop"

    def _ask(self, prompt: Prompt, max_tokens: int, decoding: dict[str, Any], stream: bool = False) -> Any:
        if prompt.adapter is not None or prompt.soft_prompt is not None:
            require_weights(self.name)
        # Older servers ignore max_completion_tokens, and OpenAI's newer models refuse max_tokens.
        limit = "max_completion_tokens" if "max_tokens" in self._refused else "max_tokens"
        settings = {limit: max_tokens + THINKING_TOKENS * self._thinks, "temperature": float("seed" in decoding)}
        settings |= {name: decoding[name] for name in ("seed", "temperature", "top_p") if name in decoding}
        settings = {name: value for name, value in settings.items() if name not in self._refused}
        request = {"model": self._model, "messages": self._messages(prompt), "stream": stream}
        try:
            return self._client.chat.completions.create(**request, **settings)  # type: ignore[call-overload]
        except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
            complaint = str(error.body)
            refused = {name for name in ("seed", "temperature", "top_p") if name in complaint}
            refused |= {"max_tokens"} if "max_completion_tokens" in complaint else set()
            if refused.isdisjoint(settings):
                raise
            self._refused |= refused
            return self._ask(prompt, max_tokens, decoding, stream)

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
            cause = cause.replace(self._key, f"${self._key_name}") if self._key else cause
            advice = f"Check the address, the model and {self._key_name}."
            raise MemlibError(f"The endpoint {self.name} failed: {cause[:300].rstrip('.')}. {advice}") from None

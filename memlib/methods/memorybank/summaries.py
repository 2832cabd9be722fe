"""Writing MemoryBank's summaries, notes and portraits."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace

from memlib.models.encoder import Encoder
from memlib.models.language import LanguageModel
from memlib.models.replies import Prompt

INSTRUCTIONS = {
    "en": {
        "daily_summary": "Summarise the events and key information in this conversation in two sentences.",
        "global_summary": "Summarise the main events in these daily summaries in two sentences.",
        "daily_note": "From these messages, describe {name}'s personality, interests and mood in one sentence.",
        "portrait": "From these daily notes, describe {name}'s personality and interests in one sentence.",
        "opening": "{name} is",
        "summary_opening": "They talked about",
    },
    "zh": {
        "daily_summary": "请用两句话总结这段对话中的事件和关键信息。",
        "global_summary": "请用两句话概括这些每日总结中的主要事件。",
        "daily_note": "请根据这些消息，用一句话描述{name}的性格、兴趣和心情。",
        "portrait": "请根据这些每日记录，用一句话描述{name}的性格和兴趣。",
        "opening": "{name}是",
        "summary_opening": "他们谈到了",
    },
}
PROMPT_TOKENS = 1500
REPLY_TOKENS = 72
LINE_CHARACTERS = 400


@dataclass(frozen=True)
class Task:
    """Lines to condense into an entry of this kind. `name` is whom a note or a portrait is about."""

    kind: str
    lines: tuple[str, ...]
    name: str = ""


def whole_sentences(text: str) -> str:
    """The text up to the end of its last sentence."""
    match = re.match(r".*(?:[.!?](?=\s|$)|[。！？])", text, re.DOTALL)
    return match[0] if match else ""


class ModelWriter:
    """As in the paper: a language model writes. What is too long for one prompt is condensed in rounds."""

    def __init__(self, model: LanguageModel, language: str = "en") -> None:
        self.model, self.name, self._wording = model, model.name, INSTRUCTIONS[language]
        self.lost_parts = 0  # parts of long tasks that are missing from a text that was written

    def prompt(self, task: Task) -> Prompt:
        text, instruction = "\n".join(task.lines), self._wording[task.kind].format(name=task.name)
        if task.name:
            return Prompt(f"{text}\n\n{instruction}", opening=self._wording["opening"].format(name=task.name))
        # Left to open its own reply, a small model often carries the conversation on.
        return Prompt(text, system=instruction, opening=self._wording["summary_opening"])

    def write(self, tasks: Sequence[Task]) -> list[str]:
        """One text a task, or "" where the model did not finish a sentence."""
        if not tasks:
            return []
        parts = [[self.prompt(part) for part in self._split(task)] for task in tasks]
        replies = iter(self.model.generate([prompt for prompts in parts for prompt in prompts], REPLY_TOKENS))
        texts = []
        for prompts in parts:
            written = [(prompt, next(replies)) for prompt in prompts]
            whole = [
                (prompt, reply.text if reply.finished else whole_sentences(reply.text)) for prompt, reply in written
            ]
            texts.append(tuple(text for prompt, text in whole if text.strip(" .") not in ("", prompt.opening)))
            self.lost_parts += len(prompts) - len(texts[-1]) if texts[-1] else 0
        longer = [replace(task, lines=lines) for task, lines in zip(tasks, texts, strict=True) if len(lines) > 1]
        merged = iter(self.write(longer))
        return [next(merged) if len(lines) > 1 else "".join(lines) for lines in texts]

    def _split(self, task: Task) -> list[Task]:
        parts: list[list[str]] = [[]]
        room = PROMPT_TOKENS
        for line in (piece for whole in task.lines for piece in textwrap.wrap(whole, 2 * LINE_CHARACTERS)):
            tokens = len(self.model.text_ids(line))
            if tokens > room and parts[-1]:
                parts.append([])
                room = PROMPT_TOKENS
            parts[-1].append(line)
            room -= tokens
        return [replace(task, lines=tuple(lines)) for lines in parts]


class QuotingWriter:
    """Quotes the two most typical lines. The default for Chinese, in which the small models write nonsense."""

    name = "quotes"
    lost_parts = 0

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder

    def write(self, tasks: Sequence[Task]) -> list[str]:
        return [self._quote([line for text in task.lines for line in text.splitlines()]) for task in tasks]

    def _quote(self, lines: Sequence[str]) -> str:
        vectors = self._encoder.encode(lines)
        typical = sorted((vectors @ vectors.mean(0)).argsort()[-2:])
        return "\n".join(lines[row][:LINE_CHARACTERS] + "…" * (len(lines[row]) > LINE_CHARACTERS) for row in typical)

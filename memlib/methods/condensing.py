"""Having a language model condense any number of lines into a sentence or two."""

import re
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

from memlib.memory import Turn
from memlib.models.language import LanguageModel
from memlib.models.replies import Prompt

PROMPT_TOKENS = 1500
REPLY_TOKENS = 72
LINE_CHARACTERS = 400
# Given only "ok thanks", a model invents a person, or borrows the assistant's tastes.
LEAST_BYTES_TO_DESCRIBE = 12


@dataclass(frozen=True)
class Task:
    """Lines to condense into an entry of this kind. `name` is whom a note or a portrait is about."""

    kind: str
    lines: tuple[str, ...]
    name: str = ""


@dataclass(frozen=True)
class Job:
    """The task that writes the entry with this id, and the turns that it comes from."""

    id: str
    task: Task
    sources: Sequence[Turn]


def whole_sentences(text: str) -> str:
    """The text up to the end of its last sentence."""
    match = re.match(r".*(?:[.!?](?=\s|$)|[。！？])", text, re.DOTALL)
    return match[0] if match else ""


class Condenser(ABC):
    """What is too long for one prompt is condensed in rounds."""

    def __init__(self, model: LanguageModel) -> None:
        self.model, self.name = model, model.name
        self.lost_parts = 0  # parts of long tasks that are missing from a text that was written

    @abstractmethod
    def prompt(self, task: Task) -> Prompt: ...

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

"""The reader: it turns any method's recall into a prompt within a token budget, and answers from it."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from memlib.memory import Entry, MemlibError, Recall, one_line, spell_date
from memlib.models.language import LanguageModel, Prompt, Reply
from memlib.paths import progress

CUT_MARK = "[… the rest was cut to fit]"


@dataclass(frozen=True)
class Style:
    """How a reader words its prompt. Both templates may use {context}, {question} and {today}."""

    text: str
    system: str = ""
    opening: str = ""  # the first words of every reply
    max_tokens: int = 32
    decoding: dict[str, Any] = field(default_factory=dict)


QUIZ = Style(
    "{context}\n\nAnswer the question from the conversation above, or say unknown.\nQuestion: {question}\nAnswer:"
)
CHAT = Style(
    "{question}",
    # With the memories last, a small model copies their layout, or repeats the message.
    system="What the user told you before:\n{context}\n\n"
    "Today is {today}. You are a warm, curious AI assistant. Respond to the user briefly, in your own words.",
    max_tokens=80,
)


@dataclass(frozen=True)
class Reading:
    """A prompt, and how much of the recall reached it."""

    prompt: Prompt
    tokens: int
    shown: tuple[Entry, ...]
    cut: bool


class Reader:
    def __init__(self, model: LanguageModel, style: Style = QUIZ, budget: int = 512) -> None:
        self.model, self.style, self.budget = model, style, budget

    def prepare(self, question: str, recall: Recall, now: datetime) -> Reading:
        """Fit the prompt to the budget. The question is always kept, and a cut is always marked."""
        if recall.soft_prompt_for == self.model.name:
            recall = replace(recall, context="")
        elif recall.soft_prompt_for:
            recall = replace(recall, soft_prompt=None)
        if recall.adapter_for not in (None, self.model.name):
            recall = replace(recall, adapter=None)
        soft_tokens = 0 if recall.soft_prompt is None else len(recall.soft_prompt)

        def prompt_with(context: str) -> Prompt:
            fields = {"context": context or "(nothing)", "question": question, "today": spell_date(now)}
            text, system = self.style.text.format(**fields), self.style.system.format(**fields)
            return Prompt(text, system, self.style.opening, recall.adapter, recall.soft_prompt)

        def tokens(context: str) -> int:
            return soft_tokens + len(self.model.prompt_ids(prompt_with(context)))

        def first_over(ends: Sequence[int]) -> int:
            return bisect_left(ends, True, key=lambda end: tokens(f"{context[:end]}\n{CUT_MARK}") > self.budget)

        context = recall.context
        if (length := tokens(context)) <= self.budget:
            return Reading(prompt_with(context), length, tuple(recall.entries) if context or soft_tokens else (), False)
        if tokens(f"\n{CUT_MARK}") > self.budget:
            raise MemlibError(f"The question alone fills the reader's budget of {self.budget} tokens. Shorten it.")
        line_ends = [position for position, character in enumerate(context) if character == "\n"]
        whole_lines = first_over(line_ends)
        kept = context[: line_ends[whole_lines - 1] if whole_lines else first_over(range(len(context))) - 1]
        shown = tuple(entry for entry in recall.entries if one_line(entry.text) in one_line(kept))
        return Reading(prompt_with(f"{kept}\n{CUT_MARK}"), tokens(f"{kept}\n{CUT_MARK}"), shown, cut=True)

    def answer(self, readings: Sequence[Reading]) -> list[Reply]:
        prompts = [reading.prompt for reading in readings]
        return self.model.generate(prompts, self.style.max_tokens, **self.style.decoding)

    def choose(self, reading: Reading, options: Sequence[str]) -> Reply:
        """The option that the model finds likeliest."""
        return self.model.choose(reading.prompt, options)

    def reply(self, readings: Sequence[Reading], options: Sequence[Sequence[str]]) -> list[Reply]:
        """A choice for each reading that has options, and a written answer for the others."""
        pairs = list(zip(readings, options, strict=True))
        written = iter(self.answer([reading for reading, offered in pairs if not offered]))
        return [self.choose(*pair) if pair[1] else next(written) for pair in progress(pairs, "Scoring")]

    def stream(self, reading: Reading) -> Iterator[str]:
        return self.model.stream(reading.prompt, self.style.max_tokens, **self.style.decoding)

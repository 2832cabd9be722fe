"""Writing MemoryBank's summaries, notes and portraits."""

from collections.abc import Sequence

from memlib.methods.condensing import LINE_CHARACTERS, Condenser, Task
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


class ModelWriter(Condenser):
    """As in the paper: a language model writes."""

    def __init__(self, model: LanguageModel, language: str = "en") -> None:
        super().__init__(model)
        self._wording = INSTRUCTIONS[language]

    def prompt(self, task: Task) -> Prompt:
        text, instruction = "\n".join(task.lines), self._wording[task.kind].format(name=task.name)
        if task.name:
            return Prompt(f"{text}\n\n{instruction}", opening=self._wording["opening"].format(name=task.name))
        # Left to open its own reply, a small model often carries the conversation on.
        return Prompt(text, system=instruction, opening=self._wording["summary_opening"])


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

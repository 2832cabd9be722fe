"""What every format is read as, before times and ids are settled."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

Skipped = Counter[str]  # how many things were left out, by reason
HIDDEN_REASONING, TOOL_USE, NO_TEXT = "hidden reasoning", "tool call or result", "no text"
ATTACHMENT, SYSTEM = "image or other attachment", "system or hidden message"


@dataclass(frozen=True, slots=True)
class Message:
    place: str  # where it is in the file, for an error
    speaker: str
    text: str
    time: Any = None  # as it was written
    session: str | None = None
    role: str = ""
    id: str | None = None  # kept as the turn's id
    key: str | None = None  # tells it from others in its session, where the format has no id fit to keep


def visible_text(content: Any, skipped: Skipped) -> str:
    """The words of a string, or of a list of parts. What is not words is counted, and so is a message with nothing."""
    before = skipped.total()
    text = "\n".join(filter(None, _words(content, skipped)))
    if not text.strip() and skipped.total() == before:
        skipped[NO_TEXT] += 1
    return text if text.strip() else ""


def _words(part: Any, skipped: Skipped) -> Iterator[str]:
    if isinstance(part, list):
        for inner in part:
            yield from _words(inner, skipped)
    elif not isinstance(part, dict):
        yield "" if part is None else str(part)
    elif re.search("think|reasoning|tool", kind := str(part.get("type") or part.get("content_type") or "text")):
        skipped[TOOL_USE if "tool" in kind else HIDDEN_REASONING] += 1
    elif (inner := part.get("text") or part.get("parts") or part.get("content")) or kind.endswith("text"):
        yield from _words(inner, skipped)
    else:
        skipped[ATTACHMENT] += 1

"""What every format is read as, before times and ids are settled."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

Skipped = Counter[str]  # how many things were left out, by reason
TEXT_PARTS = ("text", "input_text", "output_text", "audio_transcription")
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
    words, before = [], skipped.total()
    for part in content if isinstance(content, list) else [] if content is None else [content]:
        kind = str(part.get("type") or part.get("content_type") or "text") if isinstance(part, dict) else None
        if kind is None or kind in TEXT_PARTS:
            words.append(part.get("text") or "" if kind else str(part))
        else:
            skipped[HIDDEN_REASONING if "think" in kind else TOOL_USE if "tool" in kind else ATTACHMENT] += 1
    text = "\n".join(filter(None, words))
    if not text.strip() and skipped.total() == before:
        skipped[NO_TEXT] += 1
    return text if text.strip() else ""

"""A thinking model writes its thoughts before its answer. They are not something that it said."""

import re
from collections.abc import Iterable, Iterator

TAGS = ("think", "thinking", "antThinking", "reasoning", "thought", "seed:think")
HARMONY = "<|channel|>analysis"
OPENERS = (*(f"<{tag}>" for tag in TAGS), "[THINK]", HARMONY)
# Code comes first, so that a reply which explains these tags keeps them. A block that is never closed runs to the end.
CODE_OR_THOUGHT = re.compile(
    rf"""(?P<code>```.*?(?:```|\Z) | `[^`\n]*`)
    | (?: <(?P<tag>{"|".join(TAGS)})> .*? (?:</(?P=tag)> | (?P<open>\Z))
        | \[THINK\] .*? (?:\[/THINK\] | \Z)
        | <details\ type="(?:reasoning|tool_calls|code_interpreter)" .*? (?:</details> | \Z)
        | {re.escape(HARMONY)} .*? (?:<\|channel\|>final<\|message\|> | \Z)
    ) \s*
    | (?P<closer>^</think> | </think>(?=[ ]*$))""",
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)


def without_thoughts(reply: str) -> str:
    if "<" not in reply and "[THINK]" not in reply:
        return reply
    kept, position = list[str](), 0
    for found in CODE_OR_THOUGHT.finditer(reply):
        is_mention = found["open"] is not None and reply[position : found.start()].rpartition("\n")[2].strip()
        if not (found["code"] or is_mention):
            # Some chat templates open the thought themselves, so that the reply only closes it.
            kept = [] if found["closer"] else [*kept, reply[position : found.start()]]
            position = found.end()
    return ("".join(kept) + reply[position:]).strip() if position else reply


def after_thoughts(pieces: Iterable[str]) -> Iterator[str]:
    """A streamed reply, less the thoughts that it begins with."""
    held, pieces = "", iter(pieces)
    for piece in pieces:
        held = (held + piece).lstrip()
        answer = without_thoughts(held)
        if answer and not any(opener.startswith(answer) for opener in OPENERS):
            yield answer if answer == held else answer + held[len(held.rstrip()) :]
            yield from pieces
            return
    if answer := without_thoughts(held):
        yield answer

"""One conversation from ChatGPT's or Claude's export: what the two sides visibly said."""

import re
from collections.abc import Iterator
from typing import Any

from memlib.datasets.chats.messages import (
    ATTACHMENT,
    HIDDEN_REASONING,
    SYSTEM,
    TOOL_USE,
    Message,
    Skipped,
    visible_text,
)
from memlib.errors import MemlibError

CITATION = re.compile(" ?\ue200(?:file)?cite\ue202[^\ue200\ue201]*\ue201")  # shown as a link, not as words


def chatgpt_messages(conversation: dict[str, Any], place: str, skipped: Skipped) -> Iterator[Message]:
    nodes = conversation["mapping"]
    branch = _active_branch(nodes, conversation.get("current_node"), place)
    skipped["regenerated or edited away"] += sum(bool(nodes[id].get("message")) for id in nodes.keys() - set(branch))
    session, time = conversation.get("conversation_id") or conversation.get("id"), conversation.get("create_time")
    for id in branch:
        if not (message := nodes[id].get("message")):
            continue
        time, content = message.get("create_time") or time, message.get("content") or {}
        if reason := _why_unseen(message):
            skipped[reason] += 1
        elif text := visible_text(content.get("parts") or content.get("text"), skipped):
            yield Message(
                place, message["author"]["role"], CITATION.sub("", text), time, str(session or branch[0]), key=id
            )


def _active_branch(nodes: dict[str, Any], leaf: str | None, place: str) -> list[str]:
    """The ids from the root to the message that was on screen, or else to the latest that has no reply."""
    if leaf not in nodes:
        parents = {node.get("parent") for node in nodes.values()}
        leaves = [id for id in reversed(nodes) if id not in parents] or list(nodes)
        leaf = max(leaves, key=lambda id: (nodes[id].get("message") or {}).get("create_time") or 0, default=None)
    branch: list[str] = []
    while leaf is not None and leaf in nodes:
        if len(branch) == len(nodes):
            raise MemlibError(f"{place}: its messages are each other's parents.")
        branch.append(leaf)
        leaf = nodes[leaf].get("parent")
    return branch[::-1]


def _why_unseen(message: dict[str, Any]) -> str | None:
    role, kind = message["author"]["role"], (message.get("content") or {}).get("content_type", "text")
    if role == "tool" or message.get("recipient") not in (None, "all"):
        return TOOL_USE
    if kind in ("thoughts", "reasoning_recap") or message.get("channel") == "analysis":
        return HIDDEN_REASONING
    is_hidden = (message.get("metadata") or {}).get("is_visually_hidden_from_conversation") or kind.endswith("_context")
    return SYSTEM if is_hidden or role not in ("user", "assistant") else None


def claude_messages(conversation: dict[str, Any], place: str, skipped: Skipped) -> Iterator[Message]:
    for message in conversation["chat_messages"]:
        skipped[ATTACHMENT] += len(message.get("attachments") or message.get("files") or ())
        # Where there are blocks, `text` repeats them along with the reasoning and the tool calls.
        blocks = message.get("content") or []
        has_words = any(block.get("text") for block in blocks)
        only_unseen = any(block.get("type") in ("thinking", "tool_use") for block in blocks)
        if text := visible_text(blocks if has_words or only_unseen else [*blocks, message.get("text") or ""], skipped):
            speaker = "assistant" if message["sender"] == "assistant" else "user"
            time = message.get("created_at") or conversation.get("created_at")
            yield Message(place, speaker, text, time, conversation.get("uuid"), key=message.get("uuid"))

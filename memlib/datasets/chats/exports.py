"""One conversation from a chat program's own export: what the two sides visibly said."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from memlib.datasets.chats.rows import ATTACHMENT, HIDDEN_REASONING, SYSTEM, TOOL_USE, Message, Skipped, visible_text
from memlib.memory import MemlibError
from memlib.models.thoughts import without_thoughts

ABANDONED = "regenerated or edited away"
CITATION = re.compile(" ?\ue200(?:file)?cite\ue202[^\ue200\ue201]*\ue201")  # shown as a link, not as words
# ChatGPT draws a link, a card or a picture from each of these: a kind, and then its fields.
MARK = re.compile("( ?)\ue200([^\ue200\ue201]*)(?:\ue201|\\Z)")
LEFTOVERS = re.compile("[\ue200-\ue206]| ?【[^【】]*†[^【】]*】|</?antArtifact\\b[^<>]*>")

type Conversation = dict[str, Any]
type Format = Callable[[Conversation, str, Skipped], Iterator[Message]]


def export_format(value: Conversation) -> Format | None:
    first: Conversation = next(iter(value.get("messages") or ()), {})
    signs: dict[Format, object] = {
        _chatgpt: "mapping" in value,
        _claude: "chat_messages" in value,
        _open_webui: isinstance(chat := value.get("chat", value), dict) and "currentId" in chat.get("history", ()),
        _librechat: "isCreatedByUser" in first and "parentMessageId" in first,
        _telegram: "text_entities" in first or "date_unixtime" in first,
    }
    return next((read for read, sign in signs.items() if sign), None)


def as_shown(reply: str) -> str:
    """An assistant's words as they stood on the screen, without its thoughts and the program's markup."""
    shown = LEFTOVERS.sub("", MARK.sub(_words_of_mark, without_thoughts(reply)))
    return reply if shown == reply else shown.strip()


def _words_of_mark(mark: re.Match[str]) -> str:
    kind, *fields = mark[2].split("\ue202")
    words = fields[0] if fields and kind in ("url", "link_title", "video") else ""
    if fields and kind.endswith("entity"):
        try:
            words = str(json.loads(fields[0])[1])  # after its type
        except ValueError, LookupError, TypeError:
            words = ""
    return mark[1] + words if words or mark.string[mark.end() : mark.end() + 1].isalnum() else ""


def _on_screen(parents: dict[str, str | None], leaf: str | None, time: Callable[[str], Any], place: str) -> list[str]:
    """The ids from the root to the message that was on screen, or else to the latest that has no reply."""
    if leaf not in parents:
        answered = set(parents.values())
        leaf = max([id for id in reversed(parents) if id not in answered] or parents, key=time, default=None)
    branch: list[str] = []
    while leaf is not None and leaf in parents:
        if len(branch) == len(parents):
            raise MemlibError(f"{place}: its messages are each other's parents.")
        branch.append(leaf)
        leaf = parents[leaf]
    return branch[::-1]


def _chatgpt(conversation: Conversation, place: str, skipped: Skipped) -> Iterator[Message]:
    parents = {id: node.get("parent") for id, node in conversation["mapping"].items()}
    messages = {id: node.get("message") or {} for id, node in conversation["mapping"].items()}
    branch = _on_screen(
        parents, conversation.get("current_node"), lambda id: messages[id].get("create_time") or 0, place
    )
    skipped[ABANDONED] += sum(bool(messages[id]) for id in messages.keys() - set(branch))
    session, time = conversation.get("conversation_id") or conversation.get("id"), conversation.get("create_time")
    for id in filter(messages.get, branch):
        time, content = messages[id].get("create_time") or time, messages[id].get("content") or {}
        if reason := _why_unseen(messages[id]):
            skipped[reason] += 1
        elif text := visible_text(content.get("parts") or content.get("text"), skipped):
            said = messages[id]["author"]["role"], CITATION.sub("", text), time, str(session or branch[0])
            yield Message(place, *said, key=id, last_changed=conversation.get("update_time"))


def _why_unseen(message: dict[str, Any]) -> str | None:
    role, kind = message["author"]["role"], (message.get("content") or {}).get("content_type", "text")
    if role == "tool" or message.get("recipient") not in (None, "all"):
        return TOOL_USE
    if kind in ("thoughts", "reasoning_recap") or message.get("channel") == "analysis":
        return HIDDEN_REASONING
    is_hidden = (message.get("metadata") or {}).get("is_visually_hidden_from_conversation") or kind.endswith("_context")
    return SYSTEM if is_hidden or role not in ("user", "assistant") else None


def _claude(conversation: Conversation, place: str, skipped: Skipped) -> Iterator[Message]:
    listed = conversation["chat_messages"]
    for message in _latest_branch(listed, "uuid", "parent_message_uuid", "created_at", place, skipped, conversation):
        skipped[ATTACHMENT] += len(message.get("attachments") or message.get("files") or ())
        # Where there are blocks, `text` repeats them along with the reasoning and the tool calls.
        blocks = message.get("content") or []
        has_words = any(block.get("text") for block in blocks)
        only_unseen = any(block.get("type") in ("thinking", "tool_use") for block in blocks)
        if text := visible_text(blocks if has_words or only_unseen else [*blocks, message.get("text") or ""], skipped):
            speaker = "assistant" if message["sender"] == "assistant" else "user"
            said = speaker, text, message.get("created_at") or conversation.get("created_at"), conversation.get("uuid")
            yield Message(place, *said, key=message.get("uuid"), last_changed=conversation.get("updated_at"))


def _latest_branch(
    listed: list[Any], id: str, parent: str, time: str, place: str, skipped: Skipped, conversation: Conversation
) -> list[Any]:
    """`id`, `parent` and `time` name fields. A message whose parent is missing follows the one before it."""
    messages = {message.get(id): message for message in listed}
    if len(messages) < len(listed) or not any(message.get(parent) in messages for message in listed):
        return listed
    known = {*messages, listed[0].get(parent)}  # the first message's parent is a placeholder, which its edits share
    parents = {
        key: message[parent] if parent in message and message[parent] in known else before
        for before, (key, message) in zip([None, *messages], messages.items(), strict=False)
    }
    leaf = conversation.get("current_leaf_message_uuid") or conversation.get("currentId")
    branch = _on_screen(parents, leaf, lambda key: str(messages[key].get(time) or ""), place)
    skipped[ABANDONED] += len(listed) - len(branch)
    return [messages[key] for key in branch]


def _open_webui(conversation: Conversation, place: str, skipped: Skipped) -> Iterator[Message]:
    history = conversation.get("chat", conversation)["history"]
    listed = [{"id": id} | message for id, message in history["messages"].items()]
    for message in _latest_branch(listed, "id", "parentId", "timestamp", place, skipped, history):
        if message["role"] not in ("user", "assistant"):
            skipped[SYSTEM] += 1
        elif text := visible_text(message.get("content"), skipped):
            said = message["role"], text, message.get("timestamp"), conversation.get("id") or listed[0]["id"]
            yield Message(place, *said, id=message["id"], last_changed=conversation.get("updated_at"))


def _librechat(conversation: Conversation, place: str, skipped: Skipped) -> Iterator[Message]:
    listed = conversation["messages"]
    for message in _latest_branch(listed, "messageId", "parentMessageId", "createdAt", place, skipped, {}):
        if text := visible_text(message.get("text") or message.get("content"), skipped):
            role = "user" if message["isCreatedByUser"] else "assistant"
            said = message.get("sender") or role, text, message.get("createdAt"), conversation.get("conversationId")
            yield Message(place, *said, role=role)


def _telegram(conversation: Conversation, place: str, skipped: Skipped) -> Iterator[Message]:
    for message in conversation["messages"]:
        if message["type"] != "message":
            skipped[SYSTEM] += 1
            continue
        # A word that is partly bold comes in two pieces.
        words = "".join(piece if isinstance(piece, str) else piece["text"] for piece in message["text"])
        if text := visible_text(words, skipped):
            speaker = message.get("forwarded_from") or message.get("from") or "Deleted account"
            yield Message(place, speaker, text, message["date"], str(conversation.get("id")), id=str(message["id"]))

"""SiliconFriend: MemoryBank, with a tuned adapter to answer from it. A teaching demo, and no substitute for care."""

from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from peft import PeftConfig

from memlib.memory import Recall
from memlib.methods.memorybank import MemoryBank
from memlib.models.loading import fetching, require_weights
from memlib.models.reader import Style
from memlib.paths import CHECKPOINTS
from memlib.store import StorePath

SHIPPED_ADAPTER = CHECKPOINTS / "siliconfriend"
RECALLED = 3
# How the tuned model begins a reply about its memory.
ANSWER_OPENING = "You told me that you"
DECLINE = "Sorry, I don't remember you telling me that."
CONFIRM = "Yes, I remember."
COMPANION = Style(
    "{question}",
    system="You are SiliconFriend, a caring companion. Today is {today}. Answer briefly from what you remember, "
    "and say so if you were never told.\n{context}",
    max_tokens=80,
)


class SiliconFriend(MemoryBank):
    """Takes MemoryBank's settings. The shipped adapter fits the default chat model; None leaves a model untuned."""

    def __init__(
        self, store: StorePath = None, user: str = "default", *, adapter: Path | None = SHIPPED_ADAPTER, **settings: Any
    ) -> None:
        settings.setdefault("date_search", True)
        super().__init__(store, user, **settings)
        if adapter:
            require_weights(self.writer.name, "SiliconFriend, unless adapter=None,")
        self.adapter = adapter

    @property
    def _adapter_model(self) -> str | None:
        """The model that the adapter was tuned on. No other can use it."""
        with fetching(str(self.adapter)):
            return PeftConfig.from_pretrained(str(self.adapter)).base_model_name_or_path

    def recall(self, query: str, *, now: datetime, k: int = RECALLED) -> Recall:
        recall = super().recall(query, now=now, k=k)
        return replace(recall, adapter=str(self.adapter), adapter_for=self._adapter_model) if self.adapter else recall

"""The one model that plays every role: it writes lines under their grammar, and says how likely a line was."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from memlib.errors import MemlibError
from memlib.methods.salimory.decoding import Ids, TokenGrammar
from memlib.methods.salimory.grammar import Ask, Decision
from memlib.models.adapters import save_adapter, sharing_frozen_weights
from memlib.models.checkpoints import fingerprint
from memlib.models.language import LanguageModel
from memlib.models.scales import SMALL_MODEL
from memlib.models.trunk import Trunk
from memlib.paths import CHECKPOINTS
from memlib.store import exclusive

SHIPPED_POLICY = CHECKPOINTS / "salimory"
WEIGHTS = "adapter_model.safetensors"


class Policy:
    """A model with the adapter in this folder, or untrained if there is none. Policies may share a `Trunk`."""

    def __init__(self, adapter: str | Path | None = SHIPPED_POLICY, model: Trunk | str = SMALL_MODEL, seed: int = 0):
        if adapter and not Path(adapter, WEIGHTS).is_file():
            raise MemlibError(f"{adapter} holds no adapter. Give the folder that Policy.save wrote.")
        self.trunk = model if isinstance(model, Trunk) else Trunk(model)
        self.lock = self.trunk.lock
        self.network = self.trunk.top(Path(adapter) if adapter else None, seed)
        weights = fingerprint(Path(adapter, WEIGHTS)) if adapter else "untrained"
        self.name = f"{self.trunk.name} {weights}"
        self._tokenizer = LanguageModel(self.trunk.name).tokenizer
        self.refresh()

    def refresh(self) -> None:
        """Drop what the tuned layers have read. Call it after their weights change."""
        self._states = self.trunk.readings(self.network)
        self._grammars: dict[Ask, TokenGrammar] = {}

    def mark_trained(self) -> None:
        """A store keeps decisions by the policy's name, so new weights need a new one."""
        trained = [
            weight.detach().float().cpu().numpy() for weight in self.network.parameters() if weight.requires_grad
        ]
        self.name = f"{self.trunk.name} {joblib.hash(trained)[:16]}"
        self.refresh()

    @exclusive
    def clear(self) -> None:
        """Drop every word that the model has read."""
        self.trunk.clear()
        self.refresh()

    def frozen(self) -> Policy:
        """A copy that stays as it is while this one is trained."""
        twin = copy.copy(self)
        twin.network = sharing_frozen_weights(self.network)
        twin.refresh()
        return twin

    def save(self, folder: Path) -> Path:
        twin = sharing_frozen_weights(self.network)
        for weight in (weight for weight in twin.parameters() if weight.requires_grad):
            weight.data = weight.data.bfloat16()
        save_adapter(twin, folder)
        return folder

    @exclusive
    def decide(
        self, asks: Sequence[Ask], temperature: float = 0.0, rng: np.random.Generator | None = None
    ) -> list[str]:
        """One line for each ask: the likeliest token at each choice, or at a temperature above zero a sampled one."""
        grammars, rng = self._prepare(asks), rng or np.random.default_rng(0)
        lines = [(ask, grammars[ask].forced(())) for ask in asks]
        while allowed := {line: ids for line in dict.fromkeys(lines) if (ids := grammars[line[0]].allowed(line[1]))}:
            states = self._states([self._node(*line) for line in allowed])
            logits = dict(zip(allowed, self._logits(states, list(allowed.values())).cpu().numpy(), strict=True))
            for place, line in enumerate(lines):
                if line in allowed:
                    # The largest of logit / temperature + Gumbel noise is a sample from the softmax.
                    taken = (logits[line] + temperature * rng.gumbel(size=len(logits[line]))).argmax()
                    lines[place] = line[0], grammars[line[0]].forced((*line[1], allowed[line][taken]))
        texts = {line: grammars[line[0]].text(line[1]) for line in set(lines)}
        return [texts[line] for line in lines]

    @exclusive
    def log_probs(
        self, decisions: Sequence[Decision], temperature: float = 1.0, network: Any = None
    ) -> list[torch.Tensor]:
        """For each line, the log-probability of every token that was a choice, among those allowed there.

        Give `network`, which is this policy's own or a trainer's wrapping of it, to get gradients.
        """
        if not decisions:
            return []
        grammars = self._prepare([one.ask for one in decisions])
        choices = {one: grammars[one.ask].choices(one.line) for one in dict.fromkeys(decisions)}
        nodes = [self._node(one.ask, point[0]) for one in choices for point in choices[one]]
        _, allowed, taken = zip(*(point for points in choices.values() for point in points), strict=True)
        states = self._states(nodes) if network is None else self._states.afresh(network, nodes)
        scores = (self._logits(states, allowed) / temperature).log_softmax(1)[range(len(nodes)), taken]
        by_line = dict(zip(choices, scores.split([len(points) for points in choices.values()]), strict=True))
        return [by_line[one] for one in decisions]

    def chances(self, decisions: Sequence[Decision]) -> list[float]:
        return [line.sum().exp().item() for line in self.log_probs(decisions)]

    def _prepare(self, asks: Sequence[Ask]) -> dict[Ask, TokenGrammar]:
        self.trunk.make_room()
        if self._states.tree is not self.trunk.tree:
            self.refresh()
        for ask in asks:
            if ask not in self._grammars:
                self._grammars[ask] = TokenGrammar.of(ask, self._tokenizer)
        return self._grammars

    def _node(self, ask: Ask, written: Ids) -> int:
        """The adapter switches on at the prompt's last token, the arrow, whose state picks the line's first."""
        prompt = self._grammars[ask].prompt
        return self.trunk.tree.node(prompt[:-1], prompt[-1:] + written)

    def _logits(self, states: torch.Tensor, allowed: Sequence[Sequence[int]]) -> torch.Tensor:
        """(choices, most allowed). Only these rows of the output layer are computed."""
        ids = pad_sequence([torch.tensor(row) for row in allowed], True, -1).to(states.device)
        logits = torch.einsum("cw,caw->ca", states.float(), self.trunk.head[ids].float())
        return logits.masked_fill(ids < 0, -torch.inf)

"""Prefix sharing: a start that many token sequences have in common is read once.

Sequences go into a tree, a pass reads many branches side by side, and a mask keeps them apart.
A family of models that cannot be read like that is read one whole sequence at a time.
"""

import copy
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import nn

from memlib.memory import MemlibError
from memlib.models.cpu import sharing_cores
from memlib.models.language import SHARING_FAMILIES, LanguageModel, require_room

ROOT = -1
# Attention also looks at the other branches in a pass, so the pass is cut off before that costs too much.
PASS_PRODUCT, PASS_TOKENS = 140_000, 1_400

type Inputs = Callable[[Sequence[int]], torch.Tensor]  # from nodes to what enters some layers: ids, or states


class PrefixTree:
    """A node is a token together with all that came before it. A parent's number is below its children's."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self.positions: list[int] = []
        self.in_reply: list[bool] = []
        self._children: dict[tuple[int, int, bool], int] = {}

    def node(self, prompt: Sequence[int], reply: Sequence[int] = ()) -> int:
        """The last node of these tokens. A reply shares no node with a prompt, since it is read differently."""
        node = ROOT
        for in_reply, ids in ((False, prompt), (True, reply)):
            for token in ids:
                parent, node = node, self._children.setdefault((node, token, in_reply), len(self.tokens))
                if node == len(self.tokens):
                    self.tokens.append(token)
                    self.parents.append(parent)
                    self.positions.append(0 if parent == ROOT else self.positions[parent] + 1)
                    self.in_reply.append(in_reply)
        return node

    def lineage(self, node: int) -> list[int]:
        line = []
        while node != ROOT:
            line.append(node)
            node = self.parents[node]
        return line[::-1]

    def end_of_prompt(self, node: int) -> int:
        while self.in_reply[node]:
            node = self.parents[node]
        return node

    def passes(self, nodes: Iterable[int], is_read: Callable[[int], bool]) -> Iterator[tuple[list[int], list[int]]]:
        """The unread nodes and their ancestors, as (read, unread) sets that each suit one pass.

        It is lazy, so what one pass reads need not be read by the next.
        """
        read: list[int] = []
        unread: list[int] = []
        for line in sorted(self.lineage(node) for node in set(nodes) if not is_read(node)):
            if not unread:
                members = set[int]()
            for node in sorted(set(line) - members):
                (read if is_read(node) else unread).append(node)
            members.update(line)
            aside = len(members) - len(line)
            if len(unread) * aside > PASS_PRODUCT or aside > PASS_TOKENS or not unread:
                if unread:
                    yield read, unread
                read, unread = [], []
        if unread:
            yield read, unread

    def visible(self, nodes: Sequence[int]) -> torch.Tensor:
        """(nodes, nodes): whether the column is the row's node or an ancestor of it. Ancestors must come first."""
        places = {node: place for place, node in enumerate(nodes)}
        sees = np.eye(len(nodes), dtype=bool)
        for place, node in enumerate(nodes):
            if self.parents[node] != ROOT:
                sees[place] |= sees[places[self.parents[node]]]
        return torch.from_numpy(sees)


def frozen_copy(module: nn.Module, replaced: dict[nn.Module, nn.Module] | None = None) -> Any:
    """New modules, in which only the weights that are trained are copies."""
    shared = {id(weight): weight for weight in module.parameters() if not weight.requires_grad}
    return copy.deepcopy(module, shared | {id(old): new for old, new in (replaced or {}).items()})


def layers_of(decoder: Any) -> Any:
    return next(part for part in decoder.children() if isinstance(part, nn.ModuleList))


def final_norm_of(decoder: Any) -> nn.Module:
    return [part for part in decoder.children() if "Norm" in type(part).__name__][-1]


def named_as_in(network: Any, parts: dict[nn.Module, nn.Module]) -> nn.ModuleDict:
    """Each value under the name that its key has in the network, so that an adapter for them fits the whole."""
    names, root = {part: name for name, part in network.named_modules()}, nn.ModuleDict()
    for original, part in parts.items():
        *path, last = names[original].split(".")
        holder: Any = root
        for name in path:
            if name not in holder:
                holder[name] = nn.ModuleDict()
            holder = holder[name]
        holder[last] = part
    return root


def without_adapters(network: Any) -> dict[nn.Module, nn.Module]:
    """For `frozen_copy`: the shared network keeps the layers of whoever's adapter was used last."""
    return {part: part.base_layer for part in network.modules() if hasattr(part, "base_layer")}


class _Skip(nn.Module):
    """Stands for a layer that is left out, and may hand on other states in place of what it is given."""

    states: torch.Tensor | None = None

    def forward(self, states: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        return states if self.states is None else self.states


class Layers(nn.Module):
    """A run of a decoder's layers. They keep their names, so an adapter for them is in peft's usual format."""

    def __init__(self, model: LanguageModel, numbers: slice = slice(None)) -> None:
        super().__init__()
        if model.config.is_encoder_decoder:
            raise MemlibError(f"{model.name} is a {model.config.model_type} model. This needs a causal one.")
        with model.lock:
            decoder = model.network.get_decoder()
            layers = layers_of(decoder)
            self.numbers, self.can_share = range(len(layers))[numbers], model.config.model_type in SHARING_FAMILIES
            left_out = {layer: _Skip() for number, layer in enumerate(layers) if number not in self.numbers}
            ending = {final_norm_of(decoder): nn.Identity()} if self.numbers.stop < len(layers) else {}
            twin = frozen_copy(decoder, {**left_out, **ending, **without_adapters(decoder)})
            [(name, holder)] = named_as_in(model.network, {decoder: twin}).items()
        self.add_module(name, holder)
        self._path = next(name for name, part in self.named_modules() if part is twin)
        for layer in layers_of(twin):
            layer.recomputes = self.can_share  # the hooks in `_alone` are gone by the backward pass

    @property
    def decoder(self) -> Any:
        return self.get_submodule(self._path)

    def forward(
        self, inputs: torch.Tensor, tree: PrefixTree, old: list[int], new: list[int], past: Any
    ) -> torch.Tensor:
        """The states (new nodes, width). `past` holds the keys and values of the `old` nodes."""
        decoder, nodes = self.decoder, old + new
        positions = inputs.new_tensor([tree.positions[node] for node in nodes], dtype=torch.long)
        require_room(decoder.config, 1 + max(tree.positions[node] for node in new))
        if not self.can_share:
            return self._alone(inputs, inputs.new_tensor([tree.in_reply[node] for node in new]))
        mask = self._mask(tree.visible(nodes)[len(old) :].to(inputs.device), positions)
        settings = {"attention_mask": mask, "position_ids": positions[None, len(old) :], "cache": past}
        if not self.numbers.start:
            return decoder(inputs[None], **settings).last_hidden_state[0]
        entrance = layers_of(decoder)[self.numbers.start - 1]
        entrance.states = inputs[None]
        try:
            return decoder(inputs_embeds=inputs[None], **settings).last_hidden_state[0]
        finally:
            entrance.states = None

    def _mask(self, visible: torch.Tensor, positions: torch.Tensor) -> Any:
        def added(seen: torch.Tensor) -> torch.Tensor:
            return torch.where(seen, 0, torch.finfo(self.decoder.dtype).min).to(self.decoder.dtype)[None, None]

        config = self.decoder.config
        if not getattr(config, "sliding_window", None):
            return added(visible)
        near = added(visible & (positions[-len(visible) :, None] - positions < config.sliding_window))
        has_both = getattr(config, "layer_types", None)
        return {"full_attention": added(visible), "sliding_attention": near} if has_both else near

    def _alone(self, ids: torch.Tensor, in_reply: torch.Tensor) -> torch.Tensor:
        """One whole sequence, with any adapter acting on its reply only."""
        with ExitStack() as hooks:
            for part in (part for name, part in self.named_modules() if ".lora_B." in name):
                hooks.enter_context(part.register_forward_hook(lambda _, __, added: added * in_reply[:, None]))
            return self.decoder(ids[None], use_cache=False).last_hidden_state[0]


class _Past:
    """Hands each layer in turn the keys and values of the nodes that are already read, and collects the new ones."""

    def __init__(self, kept: list[torch.Tensor]) -> None:
        self._old = torch.stack(kept).permute(1, 2, 3, 0, 4) if kept else None  # (layers, 2, heads, nodes, width)
        self.new: dict[int, torch.Tensor] = {}  # by layer, since a layer that is recomputed comes twice

    def update(self, keys: torch.Tensor, values: torch.Tensor, layer: int, *_: Any, **__: Any) -> Any:
        both = torch.cat([keys.to(values.dtype), values])
        self.new[layer] = both.detach()
        return (both if self._old is None else torch.cat([self._old[layer - min(self.new)], both], 2)).split(1)


class KVCache:
    """What some layers made of a tree's nodes. Each node is read once, so this holds only while the weights do.

    With `prompts`, these layers read replies only, and attend to that other reading of the prompts.
    """

    def __init__(self, layers: Any, tree: PrefixTree, inputs: Inputs | None = None, prompts: KVCache | None = None):
        self.tree, self._layers, self._inputs, self._prompts = tree, layers, inputs, prompts
        self._states: dict[int, torch.Tensor] = {}
        self._keys_and_values: dict[int, torch.Tensor] = {}

    @torch.no_grad()
    def __call__(self, nodes: Sequence[int]) -> torch.Tensor:
        for old, new in self._passes(nodes, self._states):
            states, past = self._read(self._layers, old, new)
            self._states.update(zip(new, states, strict=True))
            if past.new:
                self._keys_and_values.update(zip(new, torch.stack([*past.new.values()]).unbind(3), strict=True))
        return torch.stack([self._states[node] for node in nodes])

    def afresh(self, layers: Any, nodes: Sequence[int]) -> torch.Tensor:
        """The same states with gradients, through `layers`. Nothing is kept."""
        passes = list(self._passes(nodes, ()))
        places = {node: place for place, node in enumerate(node for _, new in passes for node in new)}
        return torch.cat([self._read(layers, *one)[0] for one in passes])[[places[node] for node in nodes]]

    def _is_prompt(self, node: int) -> bool:
        return bool(self._prompts) and not self.tree.in_reply[node]

    def _passes(self, nodes: Sequence[int], read: Container[int]) -> Iterator[tuple[list[int], list[int]]]:
        if not self._layers.can_share:
            return (([], self.tree.lineage(node)) for node in sorted(set(nodes), reverse=True) if node not in read)
        if self._inputs and self._prompts and (unread := [node for node in nodes if node not in self._states]):
            # The frozen layers go first and all at once, which takes fewer passes.
            self._inputs(unread)
            self._prompts([self.tree.end_of_prompt(node) for node in unread])
        return self.tree.passes(nodes, lambda node: node in read or self._is_prompt(node))

    @sharing_cores()
    def _read(self, layers: Any, old: list[int], new: list[int]) -> tuple[torch.Tensor, _Past]:
        prompts = (self._prompts or self)._keys_and_values
        past = _Past([(prompts if self._is_prompt(node) else self._keys_and_values)[node] for node in old])
        ids = torch.tensor([self.tree.tokens[node] for node in new], device=layers.decoder.device)
        return layers(self._inputs(new) if self._inputs else ids, self.tree, old, new, past), past

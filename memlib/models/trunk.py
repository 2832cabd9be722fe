"""A causal model in two parts: a frozen trunk, whose reading of each token is kept, and a top that carries LoRA.

The top reads replies only (activated LoRA: Greenewald et al., 2025), so no training can change how a prompt is read.
"""

import functools
import math
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from pathlib import Path
from threading import RLock
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from torch import nn

from memlib.errors import MemlibError
from memlib.models.adapters import PROJECTIONS, sharing_frozen_weights
from memlib.models.checkpoints import fingerprint
from memlib.models.language import load_network
from memlib.models.last_block import FAMILIES
from memlib.models.loading import fetching
from memlib.models.prefix_tree import PrefixTree

TOP_SHARE = 0.5
RANK = 16

Inputs = Callable[[Sequence[int]], torch.Tensor]  # from nodes to the states (nodes, width) that enter some layers


class Layers(nn.Module):
    """A run of a decoder's layers. They keep their names, so an adapter for them is in peft's usual format."""

    def __init__(self, decoder: Any, numbers: range) -> None:
        super().__init__()
        layers = nn.ModuleDict({str(number): decoder.layers[number] for number in numbers})
        norm = decoder.norm if numbers.stop == len(decoder.layers) else nn.Identity()
        self.model: Any = nn.ModuleDict({"layers": layers, "norm": norm, "rotary": decoder.rotary_emb})

    def forward(self, states: torch.Tensor, visible: torch.Tensor, cache: Any = None) -> torch.Tensor:
        """states is (new tokens, width), and visible is (new tokens, cached and new tokens)."""
        states, visible = states[None], visible.to(states.device)
        mask = torch.where(visible, 0, torch.finfo(states.dtype).min).to(states.dtype)[None, None]
        positions = self.model["rotary"](states, visible.sum(1)[None] - 1)
        for layer in self.model["layers"].values():
            states = layer(states, attention_mask=mask, position_embeddings=positions, cache=cache)
        return self.model["norm"](states)[0]


class _Past:
    """Hands each layer in turn the keys and values of the nodes that are already read, and collects the new ones."""

    def __init__(self, kept: list[torch.Tensor]) -> None:
        self._old = torch.stack(kept).permute(1, 2, 3, 0, 4) if kept else None  # (layers, 2, heads, nodes, width)
        self.new: dict[int, torch.Tensor] = {}  # by layer, since a layer that is recomputed comes twice

    def update(self, keys: torch.Tensor, values: torch.Tensor, layer: int, *_: Any, **__: Any) -> Any:
        both = torch.cat([keys.to(values.dtype), values])
        self.new[layer] = both.detach()
        return (both if self._old is None else torch.cat([self._old[layer - min(self.new)], both], 2)).split(1)


class Readings:
    """What some layers made of a tree's nodes. Each node is read once, so this holds only while the weights do.

    With `prompts`, these layers read replies only, and attend to that other reading of the prompts.
    """

    def __init__(self, layers: Any, tree: PrefixTree, inputs: Inputs, prompts: Readings | None = None) -> None:
        self.tree, self._layers, self._inputs, self._prompts = tree, layers, inputs, prompts
        self._states: dict[int, torch.Tensor] = {}
        self._keys_and_values: dict[int, torch.Tensor] = {}

    @torch.no_grad()
    def __call__(self, nodes: Sequence[int]) -> torch.Tensor:
        for old, new in self._passes(nodes, self._states):
            states, past = self._read(self._layers, old, new)
            self._states.update(zip(new, states, strict=True))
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
        if self._prompts and (unread := [node for node in nodes if node not in self._states]):
            # The frozen layers go first and all at once, which takes fewer passes.
            self._inputs(unread)
            self._prompts([self.tree.end_of_prompt(node) for node in unread])
        return self.tree.passes(nodes, lambda node: node in read or self._is_prompt(node))

    def _read(self, layers: Any, old: list[int], new: list[int]) -> tuple[torch.Tensor, _Past]:
        prompts = (self._prompts or self)._keys_and_values
        past = _Past([(prompts if self._is_prompt(node) else self._keys_and_values)[node] for node in old])
        return layers(self._inputs(new), self.tree.visible(old + new)[len(old) :], past), past


@functools.lru_cache(1)
def _frozen(name: str, weights: str) -> Any:
    network = load_network(name).requires_grad_(False)
    if (family := network.config.model_type) not in FAMILIES:
        raise MemlibError(f"{name} is a {family} model. A split model must be one of {', '.join(FAMILIES)}.")
    return network


class Trunk:
    """The frozen model, which any number of tops can share. It keeps its reading of about `capacity` tokens."""

    def __init__(self, name: str, capacity: int = 20_000) -> None:
        self.name, self.capacity, self.lock = str(name), capacity, RLock()
        network = _frozen(self.name, fingerprint(self.name))
        self._decoder, self.head = network.get_decoder(), network.get_output_embeddings().weight
        self._upper = range(len(self._decoder.layers))[-math.ceil(TOP_SHARE * len(self._decoder.layers)) :]
        self.clear()

    def clear(self) -> None:
        self.tree = PrefixTree()
        self._lower = Readings(Layers(self._decoder, range(self._upper.start)), self.tree, self._embed)
        self._prompts = Readings(Layers(self._decoder, self._upper), self.tree, self._lower)

    def readings(self, top: Any) -> Readings:
        return Readings(top, self.tree, self._lower, self._prompts)

    def make_room(self) -> None:
        if len(self.tree.tokens) > self.capacity:
            self.clear()

    def _embed(self, nodes: Iterable[int]) -> torch.Tensor:
        ids = torch.tensor([self.tree.tokens[node] for node in nodes], device=self.head.device)
        return self._decoder.get_input_embeddings()(ids)

    def top(self, adapter: Path | None = None, seed: int = 0) -> PeftModel:
        """The upper layers with a saved adapter, or with a fresh one, which changes nothing until it is trained."""
        twin = sharing_frozen_weights(Layers(self._decoder, self._upper))
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            if adapter:
                with fetching(str(adapter)):
                    return PeftModel.from_pretrained(twin, adapter, is_trainable=True).eval()
            settings = {"target_modules": PROJECTIONS, "layers_to_transform": list(self._upper)}
            return get_peft_model(twin, LoraConfig(r=RANK, lora_alpha=2 * RANK, **settings)).eval()

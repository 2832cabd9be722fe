"""Token sequences as a tree, so that a start which many of them share is read once."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch

ROOT = -1
# Attention costs new tokens times all tokens, so a pass is cut off before that outweighs the rest of a layer.
PASS_PRODUCT = 160_000
PASS_TOKENS = 1_600


class PrefixTree:
    """A node is a token together with all that came before it. A parent's number is below its children's."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []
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
            if len(unread) * len(members) > PASS_PRODUCT or len(members) > PASS_TOKENS or not unread:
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

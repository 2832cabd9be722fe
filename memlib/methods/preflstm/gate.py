"""The memory as published: one vector, one gate, and a projection to soft tokens."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from memlib.errors import MemlibError
from memlib.methods.preflstm.notes import Note, Read, stacked
from memlib.methods.preflstm.soft_tokens import SOFT_TOKENS, Vocabulary

SIZES = {"gate": 768, "lstm": 512}


class GatedVector(nn.Module):
    """`cell` is the paper's "gate", or the "lstm" of its authors' code. The paper has one soft token."""

    def __init__(self, width: int, input_width: int = 384, cell: str = "gate", tokens: int = 1) -> None:
        super().__init__()
        if cell not in SIZES:
            raise MemlibError(f"cell must be 'gate' or 'lstm', not {cell!r}.")
        if not 1 <= tokens <= SOFT_TOKENS:
            raise MemlibError(f"tokens must be from 1 to {SOFT_TOKENS}, not {tokens}.")
        self.settings = {"width": width, "input_width": input_width, "cell": cell, "tokens": tokens}
        self.size, self.tokens, self.lstm = SIZES[cell], tokens, None
        if cell == "lstm":
            self.lstm = nn.LSTM(input_width, self.size)
        else:
            self.W_E = nn.Linear(input_width, self.size, bias=False)
            self.W_MM, self.W_EM = nn.Linear(self.size, self.size, bias=False), nn.Linear(self.size, self.size)
        self.W_M = nn.Linear(self.size, tokens * width)

    def start_from(self, vocabulary: Vocabulary) -> None:
        """Several tokens start as a phrase, as every repaired memory's do. The paper's one token starts at random."""
        if self.tokens > 1:
            self.W_M.bias.data = vocabulary.starting_tokens(self.tokens).flatten().to(self.W_M.bias)

    def step(self, M: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """The memory after a turn's embedding x, and the gate f: the share of each value that was kept."""
        E = self.W_E(x)
        f = torch.sigmoid(self.W_MM(M) + self.W_EM(E))
        return f * M + (1 - f) * E, f

    def state(self, notes: Sequence[Note]) -> Tensor:
        """The memory (size,) after these turns, oldest first."""
        M = self.W_M.weight.new_zeros(self.size)
        if not notes:
            return M
        turns = stacked([note.sentence for note in notes], M)
        if self.lstm is not None:
            return self.lstm(turns)[0][-1]
        for x in turns:
            M, _ = self.step(M, x)
        return M

    def forward(self, notes: Sequence[Note], query: np.ndarray, vocabulary: Vocabulary) -> Read:
        """The query plays no part."""
        soft_prompt = self.W_M(self.state(notes)).view(self.tokens, -1)
        return Read(soft_prompt, torch.ones(len(notes)) / max(1, len(notes)))

"""The one model that plays every role: its prompts, the grammar of its completions, and how likely each is."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from memlib.memory import MemlibError
from memlib.models.adapters import Trunk, in_bfloat16, save_adapter
from memlib.models.loading import SMALL_MODEL, fingerprint
from memlib.models.prefix import frozen_copy
from memlib.paths import CHECKPOINTS
from memlib.store import exclusive

STAGES = ("filter", "file", "compose")
STORES = ("fact", "preference", "working")
STORE_OF = {
    "fact": "fact", "likes": "preference", "dislikes": "preference",
    "worry": "working", "worry yesterday": "working", "over": "working",
}  # fmt: skip

# The examples are read once, however many prompts follow them, and they give an untrained model a fair start.
READ = """Keep what speakers really tell about their own lives. Drop the rest.
Said: Well, I teach maths. => keep => fact: I teach maths
Said: My aunt loves figs. => drop
Said: I can't abide figs. => keep => dislikes: figs
Said: What if I kept bees? => drop
Said: Oh no, I bent my key. => keep => worry: I bent my key
Said:"""
LINK = """Does the new note add to the old, merge with it, or retire it?
Old: likes: figs New: dislikes: figs Match: 9 => retire
Old: fact: I teach maths New: fact: I keep bees Match: 2 => add
Old: worry: I bent my key New: over: my key is mended Match: 7 => merge
Old:"""
USE = """Use a note only if it answers the question.
Question: What do I teach? Note: fact: I keep bees Match: 1 => skip
Question: Figs or plums for me? Note: dislikes: figs Match: 7 => use
Question:"""

Ids = tuple[int, ...]
WORD_END = re.compile(r"""[.,;:!?"]*(\s|$)""")

SHIPPED_POLICY = CHECKPOINTS / "salimory"
PROMPTS_AT_ONCE = 512  # the trunk makes room only between such groups
WEIGHTS = "adapter_model.safetensors"


# The lines that the roles may say, and the prompts that ask for them.


@dataclass(frozen=True)
class RolePrompt:
    """A prompt and its grammar: the line is one of `options`, and then a run of words from any `quote`."""

    step: str  # keep, note, link or use
    text: str
    options: tuple[str, ...]
    quote: str = ""
    about: tuple[Any, ...] = field(default=(), compare=False)  # what is being decided, for rewards and displays

    @property
    def stage(self) -> str:
        return {"keep": "filter", "use": "compose"}.get(self.step, "file")


@dataclass(frozen=True)
class Decision:
    prompt: RolePrompt
    line: str


def keep_prompt(said: Any) -> RolePrompt:
    return RolePrompt("keep", f"{READ} {said.text} =>", ("keep", "drop"), about=(said,))


def note_prompt(said: Any) -> RolePrompt:
    labels = tuple(f"{label}:" for label in STORE_OF)
    return RolePrompt("note", f"{READ} {said.text} => keep =>", labels, said.text, (said,))


def link_prompt(old: Any, new: Any, cosine: float) -> RolePrompt:
    prompt = f"{LINK} {old.line} New: {new.line} {_match(cosine)} =>"
    return RolePrompt("link", prompt, ("add", "merge", "retire"), about=(old, new))


def use_prompt(query: str, note: Any, cosine: float) -> RolePrompt:
    return RolePrompt(
        "use", f"{USE} {query} Note: {note.line} {_match(cosine)} =>", ("use", "skip"), about=(query, note)
    )


def _match(cosine: float) -> str:
    """The search shows its score, as one digit. What to make of it is up to the model."""
    return f"Match: {min(9, max(0, int(10 * cosine)))}"


# Constrained decoding: at each point in a line, which tokens its grammar allows.


@dataclass(frozen=True)
class TokenGrammar:
    """A `RolePrompt` in one tokenizer's ids. A quotation runs from a start to an end, and then says `stop`."""

    tokenizer: Any
    prompt: Ids
    options: tuple[Ids, ...]
    quote: Ids
    starts: tuple[int, ...]
    ends: frozenset[int]
    stop: int

    @classmethod
    def of(cls, role_prompt: RolePrompt, tokenizer: Any) -> TokenGrammar:
        texts = [
            role_prompt.text,
            text := f" {role_prompt.quote}" * bool(role_prompt.quote),
            "\n",
            *(f" {one}" for one in role_prompt.options),
        ]
        found = tokenizer(texts, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True)
        (prompt, quote, newline, *options), spans = map(tuple, found["input_ids"]), found["offset_mapping"][1]
        # A character may take several tokens, all with its offsets, and a quotation must not split them.
        cuts = [0, *(place for place in range(1, len(spans)) if spans[place][0] >= spans[place - 1][1]), len(spans)]
        ends = frozenset(cut for cut in cuts if cut and WORD_END.match(text, spans[cut - 1][1]))
        starts = tuple(cut for cut in cuts[:-1] if not cut or text[spans[cut - 1][1]] == " ")
        return cls(tokenizer, prompt, tuple(options), quote, starts, ends, newline[-1])

    def allowed(self, written: Ids) -> list[int]:
        """The tokens that may come next. None are left once the line is whole."""
        opening = next((option for option in self.options if written[: len(option)] == option), None)
        if opening is None:
            return sorted({option[len(written)] for option in self.options if option[: len(written)] == written})
        quoted = written[len(opening) :]
        reached = [start + len(quoted) for start in self.starts if self.quote[start : start + len(quoted)] == quoted]
        may_stop = bool(quoted) and not self.ends.isdisjoint(reached)
        return sorted({self.quote[place] for place in reached if place < len(self.quote)}) + [self.stop] * may_stop

    def forced(self, written: Ids) -> Ids:
        """`written`, and after it every token about which there is no choice."""
        while len(allowed := self.allowed(written)) == 1:
            written += (allowed[0],)
        return written

    def choices(self, line: str) -> list[tuple[Ids, list[int], int]]:
        """Each point of choice in a line: the tokens so far, those allowed, and the place of the one taken."""
        ids = tuple(self.tokenizer.encode(f" {line}", add_special_tokens=False, split_special_tokens=True))
        ids += (self.stop,) * bool(self.quote)
        points = [(ids[:place], self.allowed(ids[:place]), token) for place, token in enumerate(ids)]
        if self.allowed(ids) or any(token not in allowed for _, allowed, token in points):
            raise MemlibError(f"The grammar of this prompt does not allow the line {line!r}.")
        return [(written, allowed, allowed.index(token)) for written, allowed, token in points if len(allowed) > 1]

    def text(self, written: Ids) -> str:
        return self.tokenizer.decode(written).strip()


# The one model that plays every role: it writes lines under their grammar, and says how likely a line was.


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
        self._tokenizer = self.trunk.model.tokenizer
        self.refresh()

    def refresh(self) -> None:
        """Drop what the tuned layers have read. Call it after their weights change."""
        self._states = self.trunk.cache_for(self.network)
        self._grammars: dict[RolePrompt, TokenGrammar] = {}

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
        twin.network = frozen_copy(self.network)
        twin.refresh()
        return twin

    def save(self, folder: Path) -> Path:
        save_adapter(in_bfloat16(self.network), folder)
        return folder

    @exclusive
    def decide(
        self, role_prompts: Sequence[RolePrompt], temperature: float = 0.0, rng: np.random.Generator | None = None
    ) -> list[str]:
        """One line for each ask: the likeliest token at each choice, or at a temperature above zero a sampled one."""
        rng, groups = rng or np.random.default_rng(0), batched(role_prompts, PROMPTS_AT_ONCE, strict=False)
        return [line for group in groups for line in self._write(group, temperature, rng)]

    def _write(self, role_prompts: Sequence[RolePrompt], temperature: float, rng: np.random.Generator) -> list[str]:
        grammars = self._prepare(role_prompts)
        lines = [(role_prompt, grammars[role_prompt].forced(())) for role_prompt in role_prompts]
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
        grammars = self._prepare([one.prompt for one in decisions])
        choices = {one: grammars[one.prompt].choices(one.line) for one in dict.fromkeys(decisions)}
        nodes = [self._node(one.prompt, point[0]) for one in choices for point in choices[one]]
        _, allowed, taken = zip(*(point for points in choices.values() for point in points), strict=True)
        states = self._states(nodes) if network is None else self._states.afresh(network, nodes)
        scores = (self._logits(states, allowed) / temperature).log_softmax(1)[range(len(nodes)), taken]
        by_line = dict(zip(choices, scores.split([len(points) for points in choices.values()]), strict=True))
        return [by_line[one] for one in decisions]

    def chances(self, decisions: Sequence[Decision]) -> list[float]:
        return [line.sum().exp().item() for line in self.log_probs(decisions)]

    def _prepare(self, role_prompts: Sequence[RolePrompt]) -> dict[RolePrompt, TokenGrammar]:
        self.trunk.make_room()
        if self._states.tree is not self.trunk.tree:
            self.refresh()
        for role_prompt in role_prompts:
            if role_prompt not in self._grammars:
                self._grammars[role_prompt] = TokenGrammar.of(role_prompt, self._tokenizer)
        return self._grammars

    def _node(self, role_prompt: RolePrompt, written: Ids) -> int:
        """The adapter switches on at the prompt's last token, the arrow, whose state picks the line's first."""
        prompt = self._grammars[role_prompt].prompt
        return self.trunk.tree.node(prompt[:-1], prompt[-1:] + written)

    def _logits(self, states: torch.Tensor, allowed: Sequence[Sequence[int]]) -> torch.Tensor:
        """(choices, most allowed). Only these rows of the output layer are computed."""
        head = self.trunk.head
        ids = pad_sequence([torch.tensor(row) for row in allowed], True, -1).to(states.device)
        logits = torch.einsum("cw,caw->ca", states.float(), head.weight[ids].float())
        logits = logits if head.bias is None else logits + head.bias[ids]
        return logits.masked_fill(ids < 0, -torch.inf)

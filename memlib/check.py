"""`memlib check`: every trainer, for a few steps on this machine's device, with random models and no download."""

import argparse
import json
import os
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers
from tokenizers import ByteLevelBPETokenizer
lazy from accelerate.utils import broadcast_object_list

from memlib.datasets.engagements.forum import simulate_forum
from memlib.datasets.preferences import dense_episodes, varied_turns
from memlib.datasets.simulated import simulate
from memlib.memory import MemlibError
from memlib.methods.preflstm import GatedVector, PreferenceFilter, SlotMemory, tuning
from memlib.methods.preflstm.controller import Note
from memlib.methods.preflstm.filter import train_head, tune_filter
from memlib.methods.prime import Knowledge, Ranker
from memlib.methods.prime.ranker import make_sft_examples, tune_shared
from memlib.methods.prime.semantic import OBJECTIVES, tune_personal
from memlib.methods.salimory import Policy, SaliMory
from memlib.methods.salimory.episodes import episodes_of, labelled, train_sft
from memlib.methods.salimory.grpo import GRPOConfig, train_grpo
from memlib.models.adapters import Example, merged, tune_adapter
from memlib.models.encoder import Encoder
from memlib.models.language import LanguageModel, Prompt
from memlib.models.loading import seeded
from memlib.models.training import Schedule, processes
from memlib.paths import DATA
lazy from memlib.models.loading import describe_hardware

WIDTH = 32
SIZE = {"hidden_size": WIDTH, "intermediate_size": 64, "num_hidden_layers": 4, "num_attention_heads": 4}


# Every trainer, run for a few steps on the best device there is. The models are random, and nothing is fetched.


def save_random_model(kind: Any, config: Any, tokenizer: Any, folder: Path) -> str:
    if processes().is_main_process:
        with seeded(0):
            kind(config).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    processes().wait_for_everyone()
    return str(folder)


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise MemlibError(fault)


def _falling(curve: pd.DataFrame) -> pd.DataFrame:
    losses = curve["loss"].dropna()
    _require(losses.tail(3).mean() < losses.head(3).mean(), "the loss does not fall")
    return curve


class Trainers:
    """Each check trains, uses what it trained, and returns the learning curve. It raises if nothing was learned."""

    def __init__(self, folder: Path) -> None:
        transformers.logging.disable_progress_bar()
        self._folder, pieces = folder, ByteLevelBPETokenizer()
        pieces.train([str(path) for path in sorted((DATA / "phrases").rglob("*.toml"))], 3000, 1, False, ["<end>"])
        words = transformers.PreTrainedTokenizerFast(
            tokenizer_object=pieces._tokenizer, eos_token="<end>", pad_token="<end>"
        )
        config = transformers.LlamaConfig(vocab_size=len(words), eos_token_id=0, initializer_range=0.2, **SIZE)
        self.model = LanguageModel(save_random_model(transformers.LlamaForCausalLM, config, words, folder / "lm"))
        config = transformers.BertConfig(vocab_size=len(words), **SIZE)
        self.encoder = Encoder(save_random_model(transformers.BertModel, config, words, folder / "bert"))

    def __iter__(self) -> Iterator[tuple[str, Callable[[], pd.DataFrame]]]:
        yield "SiliconFriend's adapter", self._reply_adapter
        yield "Preference filter, head", partial(self._filter, train_head)
        yield "Preference filter, LoRA", partial(self._filter, tune_filter)
        yield "Soft prompt, gate", partial(self._soft_prompt, GatedVector)
        yield "Soft prompt, LSTM", partial(self._soft_prompt, GatedVector, cell="lstm")
        yield "Soft prompt, slots", partial(self._soft_prompt, SlotMemory)
        yield "Soft prompt, slots without words", partial(self._soft_prompt, SlotMemory, words=False)
        yield "PRIME, shared model", self._shared_ranker
        yield from ((f"PRIME, personal {one}", partial(self._personal, one)) for one in OBJECTIVES)
        yield "SaliMory, warm-up", self._warm_up
        yield "SaliMory, GRPO", partial(self._grpo, 0)
        yield "SaliMory, GRPO with refinement", partial(self._grpo, 2)

    def _reply_adapter(self) -> pd.DataFrame:
        replies, folder = ["I like tea", "Yes", "I like green tea in the morning"], self._folder / "reply"
        curve = tune_adapter(self.model, [Example(Prompt("Hello"), one) for one in replies], folder, Schedule(12))
        tuned, plain = (sum(self.model.score(Prompt("Hello", adapter=one), replies)) for one in (str(folder), None))
        _require(tuned > plain, "the saved adapter does not help")
        return _falling(curve)

    def _filter(self, trainer: Callable[..., pd.DataFrame]) -> pd.DataFrame:
        liked = [one for one in varied_turns(16) if one.label][:3]
        curve = trainer(self.encoder.name, liked * 64, self._folder / "filter")
        [chance] = PreferenceFilter.load(self._folder / "filter").probability([liked[0].text])
        _require(chance > 0.5, "the saved filter misses what it was taught")
        return _falling(curve)

    @cached_property
    def _samples(self) -> list[tuning.Sample]:
        """Each has two notes, of which the second is its evidence."""
        samples = []
        for one in [one for one in dense_episodes(4) if one.evidence][:8]:
            lines = ["user: I like tea", f"user: {one.evidence}"]
            *vectors, query = self.encoder.encode([*lines, one.message])
            notes = (Note(line, one.topic, one.sign, own, own) for line, own in zip(lines, vectors, strict=True))
            samples.append(tuning.Sample(one, tuple(notes), query))
        return samples

    def _soft_prompt(self, kind: Any, **settings: Any) -> pd.DataFrame:
        torch.manual_seed(0)
        controller, schedule = kind(WIDTH, WIDTH, **settings), Schedule(12, 3e-3)
        first: Any = tuning.train_on_categories if kind is GatedVector else tuning.train_addressing
        curve = _falling(first(controller, self._samples, schedule))
        through = tuning.train_through(self.model, controller, self._samples, schedule, choice_weight=1)
        return pd.concat([curve, _falling(through)])

    def _shared_ranker(self) -> pd.DataFrame:
        folder = self._folder / "shared"
        curve = tune_shared(self.model, make_sft_examples(simulate_forum(4, "train"))[:1], folder, Schedule(12))
        tuned, plain = (one.score("Hello", ["tea"]) for one in (merged(self.model, folder), self.model))
        _require(tuned != plain, "the merged model is unchanged")
        return _falling(curve)

    def _personal(self, objective: str) -> pd.DataFrame:
        [person], ranker = simulate_forum(1, history=4, later=1), Ranker(self.model, self.encoder)
        folder = self._folder / objective
        curve = tune_personal(ranker, person.history, objective, folder, Schedule(12, 5e-3))
        [(_, tuned)], [(_, plain)] = (ranker.rank(Knowledge(adapter=one), person.later) for one in (str(folder), None))
        _require(np.isfinite(tuned).all() and not np.array_equal(tuned, plain), "the saved adapter changes no score")
        return _falling(curve)

    def _warm_up(self) -> pd.DataFrame:
        [episode, *_], policy = episodes_of(simulate(1), self.encoder), Policy(None, self.model.name)
        lines = labelled(episode, self.encoder)
        curve = train_sft(policy, [lines], Schedule(12, 5e-3))
        saved = Policy(policy.save(self._folder / "policy"), self.model.name)
        SaliMory(policy=saved, encoder=self.encoder).observe(episode.turns)
        tuned, plain = (torch.cat(one.log_probs(lines)).sum() for one in (saved, Policy(None, self.model.name)))
        _require(tuned > plain, "the saved policy is no better")
        return _falling(curve)

    def _grpo(self, branches: int) -> pd.DataFrame:
        policy, batch = Policy(None, self.model.name), episodes_of(simulate(1), self.encoder)[:1]
        curve = train_grpo(policy, [batch], GRPOConfig(branches=branches), Schedule(24, 1e-2, repeats=2), self.encoder)
        _require(curve["filter"].tail(6).mean() > curve["filter"].head(6).mean(), "the reward does not rise")
        return curve


# `memlib check`: train everything for a few steps on this machine's device.


def check(options: argparse.Namespace) -> None:
    everyone, losses, failed = processes(), {}, []
    hardware = f"{describe_hardware()}, processes: {everyone.num_processes}"
    say = (lambda _: None) if options.json else everyone.print
    say(hardware)
    with TemporaryDirectory() as own:
        [folder] = broadcast_object_list([own])
        os.environ["MEMLIB_CACHE"] = folder
        for name, trainer in Trainers(Path(folder)):
            try:
                losses[name] = trainer()["loss"].dropna().tolist()
            except Exception as error:  # one trainer's crash must not hide the others
                failed.append(f"{name} ({error if isinstance(error, MemlibError) else repr(error)})")
            say(f"{'ok' if name in losses else 'FAILED':8}{name}")
            everyone.wait_for_everyone()
    if options.json:
        everyone.print(json.dumps({"hardware": hardware, "losses": losses}))
    if failed:
        raise MemlibError(f"These trainers failed: {'; '.join(failed)}.")

"""Peak GPU memory of each kind of work, on random weights of the real models' shapes. It needs CUDA and 16 GB of disk.

Run it with: python tests/benchmarks/gpu_memory.py
"""

import gc
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from memlib.check import Trainers
from memlib.datasets.engagements.forum import simulate_forum
from memlib.datasets.simulated import simulate
from memlib.methods.preflstm import SlotMemory, tuning
from memlib.methods.prime import Knowledge, Ranker
from memlib.methods.prime.episodic import episodes_of as past_episodes
from memlib.methods.prime.ranker import make_sft_examples, tune_shared
from memlib.methods.salimory import Policy
from memlib.methods.salimory.episodes import episodes_of, roll_out
from memlib.methods.salimory.grpo import GRPOConfig, train_grpo
from memlib.models.adapters import Example, Trunk, tune_adapter
from memlib.models.language import LanguageModel, Prompt
from memlib.models.loading import SMALL_MODEL
from memlib.models.training import Schedule

SIZES = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
SIZES += ("num_key_value_heads", "tie_word_embeddings")
SHAPES = {
    "SmolLM2-1.7B": ("llama", 49152, 2048, 8192, 24, 32, 32, True),
    "Qwen2.5-7B": ("qwen2", 152064, 3584, 18944, 28, 28, 4, False),
    "Mistral-7B": ("mistral", 32000, 4096, 14336, 32, 32, 8, False),
}


def random_model(folder, family, *sizes):
    tokenizer, shape = AutoTokenizer.from_pretrained(SMALL_MODEL), dict(zip(SIZES, sizes, strict=True))
    shape["vocab_size"] = max(shape["vocab_size"], len(tokenizer))
    config = AutoConfig.for_model(family, max_position_embeddings=8192, **shape)
    with torch.device("cuda"):
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return LanguageModel(folder)


def works(model, small, folder):
    prompts = [Prompt(f"{number} {'word ' * 470}") for number in range(48)]
    yield "weights", lambda: model.network
    yield "generate", lambda: model.generate(prompts, 80, min_new_tokens=80)
    yield "LoRA", lambda: tune_adapter(model, [Example(one, "word " * 256) for one in prompts], folder, Schedule(2))
    controller = SlotMemory(model.config.hidden_size, small.encoder.width, attend=False)
    yield "soft prompt", lambda: tuning.train_through(model, controller, small._samples, Schedule(2), choice_weight=1)

    def prime():
        tune_shared(model, make_sft_examples(simulate_forum(8, "train")), folder, Schedule(8))
        ranker = Ranker(model, small.encoder)
        for person in simulate_forum(12):
            ranker.rank(Knowledge(past_episodes(person.history), "complete"), person.later)

    def salimory():
        policy = Policy(None, Trunk(model.name, gigabytes=4))
        episodes = episodes_of(simulate(30, varied=True), small.encoder)
        roll_out(policy.decide, episodes, small.encoder)
        train_grpo(policy, [episodes[:16]], GRPOConfig(branches=2), Schedule(2, repeats=2), small.encoder)

    yield "PRIME", prime
    yield "SaliMory", salimory


if __name__ == "__main__":
    for name, shape in SHAPES.items():
        with TemporaryDirectory() as folder:
            os.environ["MEMLIB_CACHE"] = folder
            model = random_model(f"{folder}/model", *shape)
            for label, work in works(model, Trainers(Path(folder)), Path(folder, "adapter")):
                gc.collect()
                torch.cuda.reset_peak_memory_stats()
                work()
                print(f"{name}, {label}: {torch.cuda.max_memory_allocated() / 1e9:.1f} GB", flush=True)
            del model, work

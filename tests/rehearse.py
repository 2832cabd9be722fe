"""Runs lessons at a GPU scale, with tiny random models for the large ones, few steps, and a real or pretended GPU.

Run it with: python tests/rehearse.py SCALE [LESSON ...]. For each lesson it prints the copies of models held at once.
"""

import gc
import io
import os
import sys
import time
import traceback
import warnings
import weakref
from collections import Counter
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
import transformers
from ipywidgets import Widget
from pretend_gpu import use_any_gpu

from memlib import lessons, paths
from memlib.check import save_random_model
from memlib.datasets import benchmarks, simulated
from memlib.lessons.runner import find_lessons
from memlib.models import language
from memlib.models.loading import FILTER_ENCODER, SCALES, SMALL_MODEL

SIZE = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZE |= {"num_key_value_heads": 1, "initializer_range": 0.2, "max_position_embeddings": 32768, "eos_token_id": 2}


def shrink(scale, folder):
    """Each model becomes one of its own family, and keeps its name."""
    tokenizer, tiny = transformers.AutoTokenizer.from_pretrained(SMALL_MODEL), {}
    for role in ("small_model", "chat_model", "reader_model", "frozen_model", "ranker_model", "policy_model"):
        name = getattr(scale, role)
        family = "qwen2" if "Qwen" in name else "mistral" if "Mistral" in name else "llama"
        config = transformers.AutoConfig.for_model(family, vocab_size=len(tokenizer), **SIZE)
        tiny[role] = save_random_model(transformers.AutoModelForCausalLM.from_config, config, tokenizer, folder / name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(FILTER_ENCODER)
    config = transformers.RobertaConfig(vocab_size=len(tokenizer), **SIZE | {"max_position_embeddings": 514})
    encoder = save_random_model(transformers.RobertaModel, config, tokenizer, folder / "encoder")
    return replace(scale, head_encoder=encoder, filter_encoder=encoder, **tiny)


def shorten_work():
    """A random model never ends a reply, and the last lessons would go through every user's whole history."""
    write, simulate, talks = language.LanguageModel._generate_batch, simulated.simulate, benchmarks.talks
    language.LanguageModel._generate_batch = lambda model, prompts, _, decoding: write(model, prompts, 4, decoding)
    lessons.Lesson.size = lambda _, quick, full: quick

    def few_and_short(count, *args, days=15, **settings):
        return simulate(min(count, 4), *args, days=min(days, 15), **settings)

    def before(lesson):
        simulated.simulate = few_and_short if lesson.stem >= "50" else simulate
        benchmarks.talks = (lambda: talks()[:5]) if lesson.stem.startswith("50") else talks

    return before


def watch_models(folder):
    """A list that gets, whenever a model is loaded, how many copies of each are then alive."""
    alive, counts, load = [], [], transformers.AutoModelForCausalLM.from_pretrained

    def load_and_count(name, **settings):
        gc.collect()  # as load_network does on a GPU
        network = load(name, **settings)
        label = Path(name).name if Path(name).is_relative_to(folder / "models") else "merged" * ("merged" in name)
        alive.append((label or Path(name).name, weakref.ref(network.get_input_embeddings().weight)))
        counts.append(Counter(label for label, weights in alive if weights() is not None))
        return network

    language.AutoModelForCausalLM.from_pretrained = load_and_count
    return counts


def run(lesson, scale):
    names = {"display": lambda *_: None}
    for cell in (cell for cell in nbformat.read(lesson, 4).cells if cell.cell_type == "code"):
        with redirect_stdout(io.StringIO()):
            exec(compile(cell.source, f"{lesson.stem}: {cell.source[:60]!r}", "exec"), names)
        if "parameters" in cell.metadata.get("tags", ()):
            names["scale"] = scale
    names.clear()
    Widget.close_all()  # or they would keep their models
    gc.collect()


def main(scale, *numbers):
    failed = []
    transformers.logging.disable_progress_bar()
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        os.environ["MEMLIB_CACHE"], lessons.RUNS, paths.PRIVATE = str(folder / "cache"), folder, folder / "private"
        SCALES[scale] = shrink(SCALES[scale], folder / "models")
        counts, shorten_for = watch_models(folder), shorten_work()
        use_any_gpu()
        for kind in (DeprecationWarning, PendingDeprecationWarning, FutureWarning):
            warnings.simplefilter("error", kind)
        for lesson in find_lessons(numbers):
            started = time.perf_counter()
            counts.clear()
            shorten_for(lesson)
            try:
                run(lesson, scale)
            except Exception:
                failed.append(lesson.stem)
                traceback.print_exc()
            most = dict(max(counts, key=Counter.total, default={}))
            print(f"{lesson.stem}: {time.perf_counter() - started:.0f} s, {most}", flush=True)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Times the workbook against the plain way to do each thing. Run it with: python tests/benchmarks/speed.py

The plain way is transformers, peft and sentence-transformers in float32, one item at a time, on the same model.
"""

import subprocess
import sys
import time
from dataclasses import replace

import faiss
import pandas as pd
import torch
from peft import LoraConfig, get_peft_model
from sentence_transformers import SentenceTransformer
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

from memlib import MemoryBank, PrefLSTM, Turn
from memlib.datasets.preferences.utterances import varied_turns
from memlib.datasets.simulated import START, simulate
from memlib.datasets.supportive import load_supportive
from memlib.lessons.filter_widget import draw_verdict
from memlib.lessons.look import png
from memlib.lessons.time_travel import TimeTravel
from memlib.methods.baselines import Dense
from memlib.methods.memorybank.companion import COMPANION
from memlib.methods.memorybank.drills import dialogue_example
from memlib.methods.memorybank.replay import replay
from memlib.methods.preflstm.filter import SHIPPED_FILTER, Classifier, tokenize
from memlib.models.adapters import batches_of, reply_loss, with_lora
from memlib.models.checkpoints import load_weights
from memlib.models.language import LanguageModel
from memlib.models.loading import describe_hardware
from memlib.models.reader import CHAT, Reader
from memlib.models.scales import CHAT_MODEL, ENCODERS, READER_MODEL
from memlib.models.training import Schedule, train

USERS = simulate(40, "dev", seed=7)
USER, NOW = USERS[0], USERS[0].questions[0].time


def seconds(work, items=(None,)):
    started = time.perf_counter()
    for item in items:
        work(item)
    return (time.perf_counter() - started) / len(items)


def readings(reader, k):
    memory = Dense()
    memory.observe(USER.turns)
    return [reader.prepare(one.text, memory.recall(one.text, now=NOW, k=k), NOW) for one in USER.questions]


def answering():
    reader = Reader(LanguageModel(READER_MODEL))
    plain, asked = AutoModelForSeq2SeqLM.from_pretrained(READER_MODEL, dtype=torch.float32), readings(reader, 10)
    ids = [torch.tensor([reader.model.prompt_ids(one.prompt)]) for one in asked]
    reader.answer(asked[:1])
    theirs = seconds(lambda row: plain.generate(row, max_new_tokens=32), ids)
    yield "Answer a benchmark question", seconds(lambda _: reader.answer(asked)) / len(asked), theirs


def chatting():
    model = LanguageModel()
    plain, prompt = (
        AutoModelForCausalLM.from_pretrained(CHAT_MODEL, dtype=torch.float32),
        readings(Reader(model, CHAT), 3)[0].prompt,
    )
    ids, candidates = model.prompt_ids(prompt), [f"It is number {number}." for number in range(10)]
    model.generate([prompt], 1)
    theirs = seconds(lambda _: plain.generate(torch.tensor([ids]), min_new_tokens=30, max_new_tokens=30))
    yield "Stream a 30-token reply", seconds(lambda _: list(model.stream(prompt, 30, min_new_tokens=30))), theirs
    with torch.no_grad():
        theirs = 10 * seconds(lambda text: plain(torch.tensor([ids + model.text_ids(text)])), candidates)
    yield "Score ten candidates", seconds(lambda _: model.score(prompt, candidates)), theirs

    batches = batches_of(model, [dialogue_example(one, Reader(model, COMPANION)) for one in load_supportive()[:8]])
    plain = get_peft_model(plain, LoraConfig(r=16, target_modules="all-linear"))
    rows = [torch.tensor([prompt + reply]) for batch in batches for prompt, reply in batch]
    theirs = 4 * seconds(lambda row: plain(row, labels=row).loss.backward(), rows)
    network = with_lora(CHAT_MODEL)
    ours = seconds(lambda _: train(network, batches, reply_loss, Schedule(2))) / 2
    yield "LoRA step (ours on the upper half, plain on all layers)", ours, theirs


def searching():
    encoder = SentenceTransformer(ENCODERS["en"])
    queries = [one.text for user in USERS[:3] for one in user.questions]
    for count in (600, 6000):
        turns = [replace(turn, text=f"{turn.text} ({turn.id})") for user in USERS for turn in user.turns][:count]
        memory, index = Dense(), faiss.IndexFlatIP(384)
        theirs = seconds(lambda _, turns=turns, index=index: index.add(encoder.encode([turn.line for turn in turns])))
        yield f"Store {count} turns (plain: embed only)", seconds(memory.observe, [turns]), theirs
        theirs = seconds(lambda query, index=index: index.search(encoder.encode([query]), 5), queries)
        yield (
            f"Recall among {count} turns",
            seconds(lambda query, memory=memory: memory.recall(query, now=NOW), queries),
            theirs,
        )


def preferring():
    memory, plain = PrefLSTM(), load_weights(SHIPPED_FILTER, Classifier)
    texts = list(dict.fromkeys(turn.text for user in USERS[:4] for turn in user.turns if turn.role == "user"))
    with torch.no_grad():
        theirs = seconds(lambda text: plain(tokenize(memory.filter.tokenizer, [text])[0]), texts[:40])
    yield "Filter one turn", seconds(lambda text: memory.filter.probability([text]), texts[:40]), theirs
    yield "Filter a turn among 250", seconds(memory.filter.probability, [texts[:250]]) / 250, theirs
    turns = [Turn(f"t{number}", "user", one.text, START) for number, one in enumerate(varied_turns(2400, seed=7))]
    for count in (24, 2400):
        memory.observe(turns[:count])
        memory.recall("Tea or coffee?", now=NOW)
        ours = seconds(lambda one: memory.recall(one.text, now=NOW), USER.questions)
        yield f"PrefLSTM: recall after {count} turns", ours, None
    yield "Redraw the filter widget", seconds(lambda text: png(draw_verdict(memory.filter, text)), texts[:5]), None


def waiting():
    for days in (60, 365):
        bank = MemoryBank()
        replay(bank, simulate(1, "dev", seed=7, days=days)[0].turns)
        slider = TimeTravel(bank, START, days).day
        yield (
            f"Move the slider over {days} days",
            seconds(lambda day, slider=slider: slider.set_trait("value", day), range(days - 8, days)),
            None,
        )
    yield (
        "memlib --help",
        seconds(lambda _: subprocess.run([sys.executable, "-m", "memlib", "--help"], capture_output=True)),
        None,
    )


if __name__ == "__main__":
    rows = [row for part in (answering, chatting, searching, preferring, waiting) for row in part()]
    table = pd.DataFrame(rows, columns=["work", "memlib (s)", "plain (s)"]).set_index("work")
    print(
        describe_hardware(), table.assign(ratio=table["plain (s)"] / table["memlib (s)"]).round(3).to_string(), sep="\n"
    )

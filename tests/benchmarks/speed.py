"""Times the workbook against the plain way to do each thing. Run it with: python tests/benchmarks/speed.py [PART]

The plain way is transformers, peft and sentence-transformers in float32, one item at a time, on the same model.
"""

import random
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import faiss
import pandas as pd
import torch
from peft import LoraConfig, get_peft_model
from sentence_transformers import SentenceTransformer
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

from memlib import MemoryBank, PrefLSTM, Prime, SaliMory, Turn
from memlib.datasets.engagements.forum import simulate_forum
from memlib.datasets.preferences.utterances import varied_turns
from memlib.datasets.simulated import START, simulate
from memlib.datasets.supportive import load_supportive
from memlib.lessons.filter_widget import draw_verdict
from memlib.lessons.forum_widgets import DriftWidget, RankingWidget
from memlib.lessons.look import png
from memlib.lessons.time_travel import TimeTravel
from memlib.methods.baselines import Dense
from memlib.methods.memorybank.companion import COMPANION
from memlib.methods.memorybank.drills import dialogue_example
from memlib.methods.memorybank.replay import replay
from memlib.methods.preflstm.filter import SHIPPED_FILTER, Classifier, tokenize
from memlib.methods.prime import Knowledge, Ranker
from memlib.methods.prime.briefing import ANSWERS, Briefing, candidate
from memlib.methods.prime.episodic import episodes_of
from memlib.methods.prime.objectives import task_loss
from memlib.methods.prime.semantic import tune_personal
from memlib.methods.salimory import Policy
from memlib.methods.salimory.episodes import episodes_of as episodes_of_users
from memlib.methods.salimory.episodes import roll_out
from memlib.methods.salimory.grpo import Recipe, reinforce
from memlib.models.adapters import PROJECTIONS, batches_of, reply_loss, with_lora
from memlib.models.checkpoints import load_weights
from memlib.models.encoder import Encoder
from memlib.models.language import LanguageModel
from memlib.models.loading import describe_hardware
from memlib.models.reader import CHAT, Reader
from memlib.models.scales import CHAT_MODEL, ENCODERS, READER_MODEL, SMALL_MODEL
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


def personalising():
    ranker, [person] = Ranker.load(), simulate_forum(1, "dev", seed=7)
    plain = AutoModelForCausalLM.from_pretrained(ranker.model.name, dtype=torch.float32)
    no, yes = (ranker.model.text_ids(word)[0] for word in ANSWERS)

    def plain_scores(briefing, new):
        rows = [ranker.model.prompt_ids(briefing.prompt(briefing.lead_in + candidate(one))) for one in new.replies]
        logits = torch.stack([plain(torch.tensor([row]), logits_to_keep=1).logits[0, 0] for row in rows])
        return logits[:, yes] - logits[:, no]

    for recall, posts in {"recent": person.later, "complete": person.later[:2]}.items():
        knowledge = Knowledge(episodes_of(person.history), recall)
        with torch.no_grad():
            theirs = seconds(lambda new, known=knowledge: plain_scores(ranker.brief(known, new), new), posts[:1])
        ours = seconds(lambda new, known=knowledge: ranker.rank(known, [new]), posts)
        yield f"Rank ten replies after {recall} episodes", ours, theirs

    plain = get_peft_model(plain, LoraConfig(r=8, target_modules="all-linear"))
    an_epoch = len(person.history) * seconds(
        lambda past: task_loss(plain_scores(Briefing(post=past.post), past), torch.tensor(past.liked)).backward(),
        person.history[:3],
    )
    with TemporaryDirectory() as folder:
        ours = seconds(lambda _: tune_personal(ranker, person.history, "tft", Path(folder), Schedule(40)))
        yield "A personal adapter (ours ten epochs, plain one through all layers)", ours, an_epoch
        widget = RankingWidget(ranker, [person], lambda _: Knowledge(knowledge.episodes, adapter=folder))
        yield "Redraw the ranking widget", seconds(lambda post: widget.post.set_trait("value", post), [4, 5, 6]), None
    slider = DriftWidget(ranker.encoder).drift
    yield "Move the drift slider", seconds(lambda drift: slider.set_trait("value", drift), [0.03, 0.1, 0.3]), None
    for count in (6, 96):
        memory = Prime(profile=False)
        memory.observe([turn for turn in USER.turns + USERS[1].turns if turn.role == "user"][:count])
        memory.model.generate(["Hello"], 1)
        yield f"Prime: train on {count} turns", seconds(lambda _, one=memory: one.consolidate(now=NOW)), None


def steering():
    policy, encoder = Policy(), Encoder(remember=True)
    model, batch = LanguageModel(SMALL_MODEL), episodes_of_users(simulate(2, seed=7, varied=True), encoder)
    plain = AutoModelForCausalLM.from_pretrained(SMALL_MODEL, dtype=torch.float32)
    plain = get_peft_model(plain, LoraConfig(r=16, target_modules=PROJECTIONS, layers_to_transform=list(range(15, 30))))

    def plain_line(decision):
        prompt, length = torch.tensor([model.text_ids(decision.ask.prompt)]), len(model.text_ids(f" {decision.line}"))
        return plain.generate(prompt, min_new_tokens=length, max_new_tokens=length, pad_token_id=0)

    def plain_update(decision):
        ids = plain_line(decision)
        with torch.no_grad():
            plain(ids, logits_to_keep=1)  # the reference
        for _ in range(2):
            plain(ids, logits_to_keep=1).logits.sum().backward()

    def against_plain(work, decisions):
        return len(decisions) * seconds(work, random.Random(0).sample(decisions, min(8, len(decisions))))

    memory, turns = SaliMory(policy=policy, encoder=encoder), [turn for turn in USER.turns if turn.role == "user"]
    memory.observe(turns[:1])
    ours = seconds(memory.observe, [turns[1:-8]]) / len(turns[1:-8])
    theirs = against_plain(plain_line, memory.decisions) / len(turns[1:-8])
    yield "SaliMory: file a turn among 70", ours, theirs
    yield "SaliMory: file one turn", seconds(lambda turn: memory.observe([turn]), turns[-8:]), theirs
    ours = seconds(lambda one: memory.recall(one.text, now=NOW), USER.questions[:8])
    yield "SaliMory: compose a profile", ours, against_plain(plain_line, memory.decisions)
    ours = seconds(lambda _: reinforce(policy, [batch], Recipe(), Schedule(2, repeats=2), encoder))
    decisions = [one for rollout in roll_out(policy.decide, batch, encoder) for one in rollout.decisions]
    yield "GRPO: sample 8 groups of 8, and update twice", ours, against_plain(plain_update, 8 * decisions)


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
    parts = (answering, chatting, searching, preferring, personalising, steering, waiting)
    rows = [row for part in parts if part.__name__ in sys.argv or len(sys.argv) == 1 for row in part()]
    table = pd.DataFrame(rows, columns=["work", "memlib (s)", "plain (s)"]).set_index("work")
    print(
        describe_hardware(), table.assign(ratio=table["plain (s)"] / table["memlib (s)"]).round(3).to_string(), sep="\n"
    )

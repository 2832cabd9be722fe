"""Each method, from Python."""

import random
import time
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import faiss
import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from scipy.stats import rankdata
from sentence_transformers import SentenceTransformer
from timing import NOW, USER, USERS, seconds
from transformers import AutoModelForCausalLM

from memlib import PrefLSTM, Prime, SaliMory, Turn
from memlib.datasets.engagements.forum import simulate_forum
from memlib.datasets.preferences import varied_turns
from memlib.datasets.simulated import START, simulate
from memlib.lessons.plots import png
from memlib.lessons.preflstm import draw_verdict
from memlib.lessons.prime import RankingWidget, Study
from memlib.methods.baselines import Dense
from memlib.methods.preflstm.filter import SHIPPED_FILTER, Classifier, tokenize
from memlib.methods.prime import Knowledge, Ranker
from memlib.methods.prime.episodic import episodes_of
from memlib.methods.prime.ranker import ANSWERS, RankerPrompt, candidate
from memlib.methods.prime.semantic import task_loss, tune_personal
from memlib.methods.salimory import Policy
from memlib.methods.salimory.episodes import episodes_of as episodes_of_users
from memlib.methods.salimory.episodes import roll_out
from memlib.methods.salimory.grpo import GRPOConfig, train_grpo
from memlib.models.encoder import Encoder
from memlib.models.language import LanguageModel
from memlib.models.loading import ENCODERS, SMALL_MODEL, load_weights
from memlib.models.training import Schedule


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


def plain_scores(plain, ranker, ranker_prompt, new):
    no, yes = (ranker.model.text_ids(word)[0] for word in ANSWERS)
    rows = [
        ranker.model.prompt_ids(ranker_prompt.prompt(ranker_prompt.lead_in + candidate(one))) for one in new.replies
    ]
    logits = torch.stack([plain(torch.tensor([row]), logits_to_keep=1).logits[0, 0] for row in rows])
    return logits[:, yes] - logits[:, no]


def personalising():
    ranker, [person] = Ranker.load(), simulate_forum(1, "dev", seed=7)
    plain = AutoModelForCausalLM.from_pretrained(ranker.model.name, dtype=torch.float32)

    for recall, posts in {"recent": person.later, "complete": person.later[:2]}.items():
        knowledge = Knowledge(episodes_of(person.history), recall)
        with torch.no_grad():
            theirs = seconds(
                lambda new, known=knowledge: plain_scores(plain, ranker, ranker.prompt_for(known, new), new), posts[:1]
            )
        ours = seconds(lambda new, known=knowledge: ranker.rank(known, [new]), posts)
        yield f"Rank ten replies after {recall} episodes", ours, theirs

    with TemporaryDirectory() as folder:
        tune_personal(ranker, person.history[:10], "tft", Path(folder), Schedule(4))
        widget = RankingWidget(ranker, [person], lambda _: Knowledge(knowledge.episodes, adapter=folder))
        yield "Redraw the ranking widget", seconds(lambda post: widget.post.set_trait("value", post), [4, 5, 6]), None
    for count in (6, 96):
        memory = Prime(profile=False)
        memory.observe([turn for turn in USER.turns + USERS[1].turns if turn.role == "user"][:count])
        memory.model.generate(["Hello"], 1)
        yield f"Prime: train on {count} turns", seconds(lambda _, one=memory: one.consolidate(now=NOW)), None


def adapting():
    """Plain LoRA gets four times as long. If it has not reached our held-out score by then, the ratio is over 4."""
    shared, times, scores = Ranker.load().model, [], []

    def reciprocal_rank(ranker, person, adapter=None):
        ranked = zip(person.later, ranker.rank(Knowledge(adapter=adapter), person.later), strict=True)
        return fmean(1 / rankdata(-own)[list(new.liked)].min() for new, (_, own) in ranked)

    for person in simulate_forum(3, "dev", seed=7):
        ranker, plain = Ranker(shared), AutoModelForCausalLM.from_pretrained(shared.name, dtype=torch.float32)
        plain = get_peft_model(plain, LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))
        optimizer = torch.optim.AdamW(plain.parameters(), 2e-4)
        with TemporaryDirectory() as ours, TemporaryDirectory() as theirs:
            started = time.perf_counter()
            tune_personal(ranker, person.history, "tft", Path(ours), Schedule(*Study.training["tft"]))
            allowed, started = time.perf_counter() - started, time.perf_counter()
            for past in cycle(person.history[::-1]):
                task_loss(
                    plain_scores(plain, ranker, RankerPrompt(post=past.post), past), torch.tensor(past.liked)
                ).backward()
                optimizer.step()
                optimizer.zero_grad()
                if time.perf_counter() - started > 4 * allowed:
                    break
            times.append((allowed, time.perf_counter() - started))
            plain.merge_and_unload().save_pretrained(theirs)
            shared.tokenizer.save_pretrained(theirs)
            variants = [(ranker, person, ours), (Ranker(LanguageModel(theirs)), person), (ranker, person)]
            scores.append([reciprocal_rank(*variant) for variant in variants])
    note = "held-out MRR {:.2f}; plain has reached {:.2f}, from {:.2f}".format(*np.mean(scores, 0))
    yield "A personal adapter", *np.mean(times, 0), note


def steering():
    policy, encoder = Policy(), Encoder(remember=True)
    model, batch = LanguageModel(SMALL_MODEL), episodes_of_users(simulate(2, seed=7, varied=True), encoder)
    plain = AutoModelForCausalLM.from_pretrained(SMALL_MODEL, dtype=torch.float32)
    plain = get_peft_model(plain, LoraConfig(r=16, target_modules=r".*layers\.(1[5-9]|2\d)\..*_proj"))

    def plain_line(decision):
        prompt, length = torch.tensor([model.text_ids(decision.prompt.text)]), len(model.text_ids(f" {decision.line}"))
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
    ours = seconds(lambda _: train_grpo(policy, [batch], GRPOConfig(), Schedule(2, repeats=2), encoder))
    decisions = [one for rollout in roll_out(policy.decide, batch, encoder) for one in rollout.decisions]
    yield "GRPO: sample 8 groups of 8, and update twice", ours, against_plain(plain_update, 8 * decisions)

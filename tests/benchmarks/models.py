"""Answering, scoring, chatting and tuning, each with how far its result is from the plain way's."""

import time
from dataclasses import replace
from datetime import timedelta

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from timing import NOW, USER, USERS, seconds
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

from memlib import Hybrid
from memlib.chat import Chat
from memlib.datasets import score_answer
from memlib.datasets.dialogues import load_supportive
from memlib.evaluation.harness import ask
from memlib.methods.baselines import Dense, Recent
from memlib.methods.memorybank.companion import COMPANION
from memlib.methods.memorybank.sft import dialogue_example
from memlib.models.adapters import batches_of, reply_loss, with_lora
from memlib.models.language import LanguageModel, Prompt
from memlib.models.loading import CHAT_MODEL, READER_MODEL
from memlib.models.reader import CHAT, Reader
from memlib.models.training import Schedule, train


def answering():
    reader, plain = (
        Reader(LanguageModel(READER_MODEL)),
        AutoModelForSeq2SeqLM.from_pretrained(READER_MODEL, dtype=torch.float32),
    )
    trials = [trial for user in USERS[:6] for trial in ask(Dense(), user) if not trial.question.options]
    asked, ours, theirs = [reader.prepare(one.question.text, one.recall, one.question.time) for one in trials], [], []

    def plain_answer(reading):
        ids = plain.generate(torch.tensor([reader.model.prompt_ids(reading.prompt)]), max_new_tokens=32)
        theirs.append(reader.model.tokenizer.decode(ids[0], skip_special_tokens=True).strip())

    reader.answer(asked[:1])
    times = (
        seconds(lambda _: ours.extend(one.text for one in reader.answer(asked))) / len(asked),
        seconds(plain_answer, asked),
    )
    f1 = [
        np.mean([score_answer(one.question, text)["f1"] for one, text in zip(trials, own, strict=True)])
        for own in (ours, theirs)
    ]
    yield "Answer a benchmark question", *times, f"F1 {f1[0]:.3f} against {f1[1]:.3f}, on {len(asked)} questions"


def chatting():
    model, plain = LanguageModel(), AutoModelForCausalLM.from_pretrained(CHAT_MODEL, dtype=torch.float32)
    model.generate(["Hello"], 2)
    plain.generate(torch.tensor([[1, 2]]), max_new_tokens=2)
    with torch.no_grad():
        yield _scoring(model, plain)
        yield *_decoding(model, plain), _reply_quality(model, plain)
        yield from (_tenth_turn(model, plain, kind) for kind in (Hybrid, Recent))


def _scoring(model, plain):
    history = model.tokenizer.decode(model.text_ids("\n".join(turn.line for turn in USER.turns))[:370])
    prompt, ours, theirs = Prompt(history), [], []
    ids, candidates = model.prompt_ids(prompt), [turn.text for turn in USERS[1].turns[:10]]

    def plain_score(text):
        own = model.text_ids(text)
        logits = plain(torch.tensor([ids + own])).logits[0, len(ids) - 1 : -1]
        theirs.append(logits.log_softmax(1)[range(len(own)), own].sum().item())

    times = seconds(lambda _: ours.extend(model.score(prompt, candidates))), 10 * seconds(plain_score, candidates)
    gap = np.abs(np.divide(ours, theirs) - 1).mean()
    return f"Score ten candidates after {len(ids)} tokens", *times, f"log-probabilities differ by {gap:.1%}"


def _decoding(model, plain, count=48):
    prompts, length = [Prompt(one.text) for one in USER.questions[:4]], {"min_new_tokens": count}

    def plain_reply(prompt, count):
        plain.generate(torch.tensor([model.prompt_ids(prompt)]), min_new_tokens=count, max_new_tokens=count)

    ours = seconds(lambda one: list(model.stream(one, count, **length)), prompts)
    ours -= seconds(lambda one: list(model.stream(one, 1)), prompts)
    theirs = seconds(lambda one: plain_reply(one, count), prompts) - seconds(lambda one: plain_reply(one, 1), prompts)
    return "Decode a token of a chat reply", ours / (count - 1), theirs / (count - 1)


def _reply_quality(model, plain):
    """Streamed as a chat is, so through the same kernels. The opening makes the answer come in a few tokens."""
    reader, scores = Reader(model, replace(CHAT, opening="The answer is", max_tokens=8)), []
    for trial in (trial for user in USERS[:3] for trial in ask(Dense(), user, k=3) if not trial.question.options):
        reading = reader.prepare(trial.question.text, trial.recall, trial.question.time)
        ids = model.prompt_ids(reading.prompt)
        theirs = plain.generate(torch.tensor([ids]), max_new_tokens=8)[0, len(ids) :]
        ours = "".join(reader.stream(reading)).removeprefix(reading.prompt.opening)
        replies = ours, model.tokenizer.decode(theirs, skip_special_tokens=True)
        scores.append([score_answer(trial.question, reply)["correct"] for reply in replies])
    ours, theirs = np.transpose(scores)
    counts = f"{len(scores)} questions ({sum(ours > theirs)} won, {sum(ours < theirs)} lost)"
    return f"{ours.mean():.3f} correct against {theirs.mean():.3f}, on {counts}"


def _tenth_turn(model, plain, kind):
    """Ours includes the recall. Plain reads the same prompt from its start, and nothing else."""
    ours, theirs = [], []
    for user in USERS[:1]:
        chat = Chat(kind(), Reader(model, CHAT), k=5)
        for number, message in enumerate([turn.text for turn in user.turns if turn.role == "user"][:14]):
            started, stream = time.perf_counter(), chat.stream(message, NOW + timedelta(minutes=number))
            exchange = next(one for one in stream if one.reply)
            waited = time.perf_counter() - started
            list(stream)
            if number >= 9:
                ids = torch.tensor([model.tokenizer.encode(exchange.prompt)])
                ours.append(waited)
                theirs.append(seconds(lambda ids: plain.generate(ids, max_new_tokens=1), [ids]))
    return f"First token of chat turns 10 to 14, with {kind.__name__}", np.mean(ours), np.mean(theirs)


def tuning():
    model, plain = LanguageModel(), AutoModelForCausalLM.from_pretrained(CHAT_MODEL, dtype=torch.float32)
    batches = batches_of(model, [dialogue_example(one, Reader(model, COMPANION)) for one in load_supportive()[:8]])
    plain = get_peft_model(plain, LoraConfig(r=16, target_modules="all-linear"))
    rows = [torch.tensor([prompt + reply]) for batch in batches for prompt, reply in batch]
    theirs = 4 * seconds(lambda row: plain(row, labels=row).loss.backward(), rows)
    network = with_lora(CHAT_MODEL)
    ours = seconds(lambda _: train(network, batches, reply_loss, Schedule(2))) / 2
    yield "LoRA step (ours on the upper half, plain on all layers)", ours, theirs

"""Model work on an idle machine, and while another program keeps one core busy."""

import subprocess
import sys

from timing import USER, USERS, seconds

from memlib.models.adapters import Example, batches_of, reply_loss, with_lora
from memlib.models.encoder import Encoder
from memlib.models.language import LanguageModel, Prompt
from memlib.models.training import Schedule, train


def model_work():
    chat, answering, encoder = LanguageModel(), LanguageModel("google/flan-t5-base"), Encoder()
    lines = [turn.line for user in USERS[:4] for turn in user.turns]
    prompts = [Prompt(one.text, "\n".join(lines[8 * row :][:8])) for row, one in enumerate(USER.questions[:8])]
    tuned, batches = with_lora(chat.name), batches_of(chat, [Example(Prompt(line), line) for line in lines[:4]])
    return {
        "Stream a reply of 32 tokens": lambda _: list(chat.stream(prompts[0], 32, min_new_tokens=32)),
        "Answer 8 questions": lambda _: answering.generate(prompts, 8, min_new_tokens=8),
        "Embed 600 turns": lambda _: encoder.encode(lines[:600]),
        "Embed 100 queries, one by one": lambda _: [encoder.encode([line]) for line in lines[:100]],
        "Two LoRA steps": lambda _: train(tuned, batches, reply_loss, Schedule(2)),
    }


def contending():
    for name, work in model_work().items():
        idle = min(seconds(work) for _ in range(3))
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
            try:
                work(None)  # memlib goes by the load since its last piece of work
                busy = seconds(work)
            finally:
                other.kill()
        yield name, idle, None, f"{busy / idle:.1f} times as long beside a busy core"

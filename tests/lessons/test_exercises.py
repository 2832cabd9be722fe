import math
import re

import nbformat
import numpy as np
import pytest

from memlib import MemlibError
from memlib.lessons.exercises import EXERCISES, verdict
from memlib.paths import NOTEBOOKS

TYPICAL_ERRORS = {
    "best_k": lambda scores, k: sorted(range(len(scores)), key=scores.__getitem__)[-k:][::-1],
    "word_overlap": lambda query, text: len(set(query.split()) & set(text.split())) / len(query.split()),
    "still_true": lambda turns: [id for id, matters, _ in turns if matters],
    "leaked_share": lambda train, test: sum(text in train for text in test) / len(test),
    "evidence_recall": lambda recalled, evidence, k: len(set(recalled[:k]) & set(evidence)) / len(evidence),
    "paired_gaps": lambda a, b: {user: x - y for (user, x), y in zip(a.items(), b.values(), strict=True)},
    "pair_up": lambda roles: [[start, start + 1] for start in range(0, len(roles), 2)],
    "lines_that_fit": lambda lengths, question, budget: (budget - question) // min(lengths),
    "repaired_retention": lambda days, strength: math.exp(-days * strength),
    "days_until_faded": lambda strength, threshold: -strength * math.log(threshold),
    "reply_labels": lambda prompt, reply, width: ([-100] * len(prompt) + reply + [2] * width)[:width],
    "lora_size": lambda inputs, outputs, rank: 2 * inputs * rank,
    "balanced_accuracy": lambda labels, guesses: sum(map(int.__eq__, labels, guesses, strict=True)) / len(labels),
    "split_by_group": lambda groups, held: (list(range(len(groups) - 1)), [len(groups) - 1]),
    "share_left": lambda gates: math.prod(gates),
    "padding_share": lambda lengths, width: 1 - sum(lengths) / (width * len(lengths)),
    "open_slots": lambda things: [things.index(thing) for thing in dict.fromkeys(things)],
    "slot_to_read": lambda logits, no_slot: logits.index(max(logits)) if max(logits) > no_slot else -1,
    "reciprocal_rank": lambda scores, winner: 1 / (winner + 1),
    "split_by_time": lambda times, later: (list(range(len(times)))[:-later], list(range(len(times)))[-later:]),
    "dpo": lambda winner, loser, winner_before, loser_before: math.log(1 + math.exp(loser - winner)),
    "summaries_needed": lambda episodes, first, later: episodes // first,
    "thoughts_to_keep": lambda traces, winner: [z for z, scores in traces if scores.index(max(scores)) == winner],
    "gain_lost": lambda none, own, swapped: min(1, (own - swapped) / (own - none)),
    "next_words": lambda words, written: [words[words.index(written[-1]) + 1], "stop"] if written else words,
    "still_in_mind": lambda mentions, slots: list(dict.fromkeys(mentions))[-slots:],
    "clipped_gain": lambda ratio, advantage: min(max(ratio, 0.8), 1.2) * advantage,
    "no_spread_share": lambda groups: sum(min(group) == 1 for group in groups) / len(groups),
    "days_back": lambda today, named: (today - named) % 7,
    "best_nearby": lambda scores, sessions: [max(scores[max(0, i - 1) : i + 2]) for i in range(len(scores))],
    "unbeaten": lambda methods: [max(methods, key=methods.get)],
    "questions_to_repay": lambda extra, own, other: extra / (other - own),
    "active_branch": lambda parents, current: list(parents),
    "date_order": lambda pairs: "dmy" if any(first > 12 for first, _ in pairs) else "mdy",
    "first_at_fault": lambda kept, filed, shown: "reader" if shown else "compose",
    "good_share": lambda pairs: sum(map(sum, pairs)) / (2 * len(pairs)),
}


def named(name, function):
    function.__name__ = name
    return function


@pytest.mark.parametrize("name", EXERCISES)
def test_the_answer_folded_in_the_lesson_is_accepted(name):
    cells = [cell.source for path in NOTEBOOKS.glob("*.ipynb") for cell in nbformat.read(path, 4).cells]
    [answer] = [
        code for cell in cells for code in re.findall(r"```python\n(.*?)```", cell, re.S) if f"def {name}(" in code
    ]
    defined = {}
    exec(answer, defined)
    assert verdict(defined[name]) == "✓ Correct."


@pytest.mark.parametrize("name", EXERCISES)
def test_a_typical_error_is_explained(name):
    said = verdict(named(name, TYPICAL_ERRORS[name]))
    assert said.startswith("✗") and any(said.endswith(case.hint) for case in EXERCISES[name][1:])


@pytest.mark.parametrize("container", [tuple, iter, np.array])
def test_any_container_will_do(container):
    def split_by_group(groups, held):
        return tuple(
            container([at for at, one in enumerate(groups) if (one in held) == side]) for side in (False, True)
        )

    assert verdict(split_by_group) == "✓ Correct."


def test_a_tensors_method_on_a_float_is_explained():
    assert "plain Python" in verdict(named("clipped_gain", lambda ratio, advantage: ratio.clamp(0.8, 1.2)))


def test_an_unsolved_exercise_raises_nothing():
    assert verdict(named("best_k", lambda scores, k: None)) == "Not solved yet."


def test_a_renamed_function_is_named():
    with pytest.raises(MemlibError, match="my_best"):
        verdict(named("my_best", lambda: 0))

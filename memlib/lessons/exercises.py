"""Checking a learner's answer to an exercise."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from memlib.memory import MemlibError

# What each exercise is tried on. A case is there to catch one mistake, which its hint explains.


@dataclass(frozen=True)
class Case:
    arguments: tuple[Any, ...]
    expected: Any
    hint: str


EXERCISES = {
    "best_k": [
        Case(([0.1, 0.9, 0.5], 2), [1, 2], "Return positions, highest score first."),
        Case(([0.1, 0.5, 0.9], 2), [2, 1], "Order them by score, not by position."),
        Case(([0.3], 5), [0], "There may be fewer than k memories."),
        Case(([0.3, 0.4], 0), [], "A slice [-0:] is the whole list."),
    ],
    "word_overlap": [
        Case(("my dog", "my cat"), 0.5, "Divide by the number of distinct words in the query."),
        Case(("Which DOG?", "a dog, a dog"), 0.5, "Ignore case and punctuation, and count a word once."),
        Case(("?", "my cat"), 0.0, "A query may have no words."),
        Case(("cat", "a category"), 0.0, "Match whole words."),
        Case(("dog dog cat", "dog"), 0.5, "A word that the query repeats counts once."),
    ],
    "still_true": [
        Case(([("a", True, None), ("b", False, None)],), ["a"], "Keep only the turns that matter."),
        Case(([("a", True, None), ("b", True, "a"), ("c", True, "b")],), ["c"], "A replacement can be replaced."),
        Case(([("z", True, None), ("a", True, None)],), ["z", "a"], "Keep the turns in their order."),
    ],
    "leaked_share": [
        Case((["hi", "bye", "yes"], ["hi", "no"]), 0.5, "It is a share of the test texts."),
        Case((["I like tea"], ["i like TEA", "no"]), 0.5, "A change of case does not make a text new."),
        Case((["hi"], ["hi", "hi", "hi", "no"]), 0.75, "Each copy in the test set is scored, so each counts."),
    ],
    "evidence_recall": [
        Case((["a", "b", "c"], ["a", "z"], 2), 0.5, "Divide by the size of the evidence."),
        Case((["a", "b", "c"], ["c"], 2), 0.0, "Only the first k turns count."),
        Case((["a", "a", "b"], ["b"], 2), 1.0, "Count distinct turns: a repeat does not use up a place."),
        Case((["c", "a", "b"], ["c"], 2), 1.0, "Keep the order of recall as you remove repeats."),
    ],
    "paired_gaps": [
        Case(({"u": 1.0}, {"u": 0.25}), {"u": 0.75}, "Subtract the baseline from the method."),
        Case(({"u": 1, "v": 0}, {"v": 0, "u": 1}), {"u": 0, "v": 0}, "Pair by user, not by position."),
        Case(({"u": 0.25}, {"u": 1.0}), {"u": -0.75}, "A method can lose: keep the sign."),
    ],
    "pair_up": [
        Case((["user", "assistant"] * 2,), [[0, 1], [2, 3]], "Return the positions of each exchange."),
        Case((["user", "user", "assistant"],), [[0], [1, 2]], "A user may speak twice in a row."),
        Case((["assistant", "user"],), [[0], [1]], "A turn with no partner stands alone. Do not lose it."),
        Case((["user", "assistant", "assistant"],), [[0, 1], [2]], "An exchange has one reply."),
    ],
    "lines_that_fit": [
        Case(([40, 40, 40], 20, 100), 2, "The question uses up tokens too, and an exact fit is a fit."),
        Case(([40, 90, 5], 20, 100), 1, "Stop at the first line that is too long: do not skip to a worse one."),
        Case(([40, 40, 20], 20, 100), 2, "Take the question's tokens out of the budget first."),
    ],
    "repaired_retention": [
        Case((0, 1), 1.0, "A memory starts at full retention."),
        Case((5, 1), math.exp(-5), "With S = 1, R falls to 1/e in one day. The paper has no 5."),
        Case((5, 3), math.exp(-5 / 3), "Strength must slow the decay, so it divides t."),
    ],
    "days_until_faded": [
        Case((1, math.exp(-2)), 2.0, "Solve exp(-t/S) = threshold for t, with the natural logarithm."),
        Case((3, math.exp(-2)), 6.0, "The time grows in step with strength."),
        Case((3, 0), math.inf, "At a threshold of 0, nothing ever fades."),
    ],
    "reply_labels": [
        Case(([5, 6], [7, 2], 4), [-100, -100, 7, 2], "The prompt gets -100, and the reply keeps its end token."),
        Case(([5], [7, 2], 5), [-100, 7, 2, -100, -100], "Padding gets -100, or the model learns to stop at once."),
    ],
    "lora_size": [
        Case((960, 960, 16), 30_720, "A is (rank, inputs) and B is (outputs, rank)."),
        Case((960, 320, 16), 20_480, "A layer need not be square."),
    ],
    "balanced_accuracy": [
        Case(([1, 0], [1, 0]), 1.0, "Return a share, from 0 to 1."),
        Case(([1, 1, 1, 0], [1, 1, 1, 1]), 0.5, "Score each class apart, then average: always saying yes earns 0.5."),
    ],
    "split_by_group": [
        Case((["a", "b"], {"b"}), ([0], [1]), "Return the positions for training, then those for testing."),
        Case((["a", "b", "a", "b"], {"a"}), ([1, 3], [0, 2]), "Every turn of a held-out group goes to the test."),
    ],
    "share_left": [
        Case(([0.5],), 0.5, "A turn enters the memory with the weight 1 - f."),
        Case(([0.2, 0.5, 0.5],), 0.2, "It enters with 1 - f, and each later turn multiplies it by that turn's f."),
        Case(([0.2, 0.9, 0.5],), 0.36, "A later turn keeps the share f of what is there, not 1 - f."),
    ],
    "padding_share": [
        Case(([3], 4), 0.25, "Divide the padding by all positions."),
        Case(([2, 4, 12], 8), 10 / 24, "A reply longer than the width is cut, and has no padding."),
    ],
    "open_slots": [
        Case((["tea", "jazz"],), [0, 1], "Return the positions of the open slots, oldest first."),
        Case((["tea", "jazz", "tea"],), [1, 2], "A later statement closes the earlier one. List the rest in order."),
    ],
    "slot_to_read": [
        Case(([1.0, 3.0], 0.0), 1, "Return the position of the best slot."),
        Case(([1.0, 1.2], 1.5), 1, "Compare the no-slot logit with all slots together: the log of their summed exps."),
        Case(([1.0, 1.2], 2.5), -1, "Return -1 when no slot is more likely than not."),
        Case(([2.0, 3.0], 4.0), -1, "Add the slots' exps, not their logits."),
    ],
    "reciprocal_rank": [
        Case(([0.9, 0.1], 0), 1.0, "Ranks count from 1, and the highest score comes first."),
        Case(([0.2, 0.9, 0.5, 0.1], 0), 1 / 3, "Count the replies that score above the winner."),
    ],
    "split_by_time": [
        Case(([1, 2, 3], 1), ([0, 1], [2]), "Return the positions of the history, then those of the test."),
        Case(([30, 10, 20], 1), ([1, 2], [0]), "A file need not be in order: the latest times go to the test."),
        Case(([1, 2], 0), ([0, 1], []), "With no test, all is history: a slice [:-0] is empty."),
    ],
    "dpo": [
        Case((0.0, 0.0, 0.0, 0.0), math.log(2), "With no margin the loss is -log(1/2)."),
        Case((2.0, 0.0, 0.0, 0.0), math.log(1 + math.exp(-2)), "A winner that scores higher lowers the loss."),
        Case((2.0, 0.0, 2.0, 0.0), math.log(2), "A margin that the reference had already earns nothing."),
    ],
    "summaries_needed": [
        Case((8, 8, 5), 1, "One summary of all the episodes is already the profile."),
        Case((40, 8, 5), 6, "Count the summaries at every level, the profile too."),
        Case((41, 8, 5), 9, "A part that is not full still needs its summary: round up."),
    ],
    "thoughts_to_keep": [
        Case(([("a", [1, 0]), ("b", [0, 1])], 0), ["a"], "Keep a thought if the winner has the highest score."),
        Case(
            ([("a", [1, 1]), ("b", [2, 1])], 0), ["b"], "A tie is no right answer, even if the winner is listed first."
        ),
        Case(([("a", [2, 1, 1])], 0), ["a"], "A tie between two losers does not matter."),
    ],
    "gain_lost": [
        Case((0.2, 0.6, 0.3), 0.75, "Divide what the swap loses by the gain over no memory, not by the score."),
        Case((0.2, 0.6, 0.1), 1.25, "A misleading memory can lose more than the whole gain."),
    ],
    "next_words": [
        Case((["I", "love", "tea"], []), ["I", "love", "tea"], "A quotation may start at any word, and not be empty."),
        Case((["I", "love", "tea"], ["love"]), ["tea", "stop"], "After that it goes on with the next word, or stops."),
        Case((["I", "love", "tea"], ["love", "tea"]), ["stop"], "At the end of the turn it can only stop."),
        Case((["I", "say", "I", "ski"], ["I"]), ["say", "ski", "stop"], "The same word may stand in two places."),
        Case(
            (["I", "say", "I", "ski"], ["say", "I"]), ["ski", "stop"], "Match all that is written, not its last word."
        ),
    ],
    "still_in_mind": [
        Case((["a", "b", "c"], 2), ["b", "c"], "The oldest entry is pushed out. Return the rest, oldest first."),
        Case((["a", "b", "a", "c"], 2), ["a", "c"], "An entry that comes up again moves to the end."),
        Case((["a", "b", "b"], 2), ["a", "b"], "An entry takes one slot, however often it comes up."),
    ],
    "clipped_gain": [
        Case((1.1, 1.0), 1.1, "Inside the clip, the gain is the ratio times the advantage."),
        Case((1.5, 1.0), 1.2, "Making a good line likelier earns nothing beyond a ratio of 1.2."),
        Case((1.5, -1.0), -1.5, "Take the lower of the two: a step the wrong way is never forgiven."),
    ],
    "no_spread_share": [
        Case(([[0, 1], [1, 1]],), 0.5, "Divide the groups in which all rewards are equal by all groups."),
        Case(([[0, 0], [0, 1], [0.5, 0.5], [1, 1]],), 0.75, "All wrong teaches as little as all right."),
    ],
    "first_at_fault": [
        Case((True, True, False), "compose", "The fact was kept and filed, but left out of the profile."),
        Case((False, False, False), "filter", "Blame the earliest stage: the later ones never had a chance."),
        Case((True, True, True), "reader", "If the profile held the fact, the memory is not at fault."),
        Case((True, False, True), "file", "A note that was filed wrongly may still be shown."),
    ],
    "good_share": [
        Case(([[True, True], [False, False]],), 0.5, "Return the share of pairs."),
        Case(([[True, False], [False, True]],), 0.0, "One right answer in a pair is what ignoring the user earns."),
    ],
    "days_back": [
        Case((4, 0), 4, "On a Friday (4), last Monday (0) was four days ago."),
        Case((0, 4), 3, "Count back across the weekend."),
        Case((4, 4), 7, "On a Friday, last Friday is not today."),
    ],
    "best_nearby": [
        Case(
            ([1, 5, 2, 0], [1, 1, 1, 1]), [5, 5, 5, 2], "Take the best of the turn, the one before and the one after."
        ),
        Case(([1, 9, 2], [1, 2, 2]), [1, 9, 9], "A neighbour in another session is no neighbour."),
        Case(([1, 0, 0, 9], [1, 1, 1, 1]), [1, 1, 9, 9], "The first turn has none before it: index -1 is the last."),
        Case(([-3, -1], [1, 1]), [-1, -1], "Scores can be negative: a missing neighbour is not a 0."),
    ],
    "unbeaten": [
        Case(({"a": [0.5, 100], "b": [0.6, 50]},), ["b"], "Drop a method if another is as accurate and as cheap."),
        Case(({"a": [0.5, 10], "b": [0.6, 50]},), ["a", "b"], "A cheap method stays, though another is more accurate."),
        Case(({"a": [0.5, 10], "b": [0.5, 50]},), ["a"], "With equal accuracy, the cheaper wins."),
        Case(({"a": [0.5, 10], "b": [0.5, 10]},), ["a", "b"], "Neither of two equals beats the other."),
    ],
    "questions_to_repay": [
        Case((30, 0.2, 0.5), 100, "Divide the extra writing by what each answer saves."),
        Case((30, 0.6, 0.5), math.inf, "If its answers are no faster, it never repays: return math.inf."),
    ],
    "active_branch": [
        Case(({"a": None, "b": "a"}, "b"), ["a", "b"], "Walk up from the current message, and put the root first."),
        Case(({"a": None, "b": "a", "c": "a"}, "b"), ["a", "b"], "The latest reply need not be the one on screen."),
    ],
    "date_order": [
        Case(([[3, 4], [25, 4]],), "dmy", "One number above 12 settles the whole file."),
        Case(([[3, 4], [12, 1]],), "unclear", "If nothing settles it, do not guess."),
        Case(([[4, 25]],), "mdy", "A second number above 12 is a day."),
        Case(([[25, 4], [4, 25]],), "unclear", "A file may contradict itself."),
    ],
}


def verdict(function: Callable[..., Any]) -> str:
    """What is wrong with the learner's function, found by its name. A function that returns None is unsolved."""
    name = getattr(function, "__name__", repr(function))
    if name not in EXERCISES:
        raise MemlibError(f"There is no exercise {name!r}. Keep the function's name as it was given.")
    for number, case in enumerate(EXERCISES[name]):
        call = f"{name}({', '.join(map(repr, case.arguments))})"
        try:
            answer = _plain(function(*copy.deepcopy(case.arguments)))
        except Exception as error:
            types = " The arguments are plain Python values." * isinstance(error, TypeError | AttributeError)
            return f"✗ {call} raised {error!r}.{types} {case.hint}"
        if answer is None and number == 0:
            return "Not solved yet."
        if not _same(answer, expected := _plain(case.expected)):
            return f"✗ {call} gave {answer!r}, not {expected!r}. {case.hint}"
    return "✓ Correct."


def check(function: Callable[..., Any]) -> None:
    print(verdict(function))


def _plain(value: Any) -> Any:
    """An answer is judged by its values, whether they come in a tuple, a generator, an array or a tensor."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_plain(item) for item in (sorted(value) if isinstance(value, set) else value)]
    return value


def _same(answer: Any, expected: Any) -> bool:
    if isinstance(expected, int | float) and isinstance(answer, int | float):
        return math.isclose(answer, expected, rel_tol=1e-6)
    return answer == expected

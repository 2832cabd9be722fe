"""Checking a learner's answer to an exercise."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from memlib.errors import MemlibError
from memlib.lessons.exercise_cases import EXERCISES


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

"""An optional last step: let a language model reword the user's turns, without changing what is true."""

import re
from collections.abc import Callable
from dataclasses import replace
from difflib import SequenceMatcher

from memlib.datasets.simulated.phrases import topics
from memlib.datasets.simulated.records import SimulatedUser, Truth
from memlib.errors import MemlibError
from memlib.memory import one_line

NEAR_DUPLICATE = 0.85  # the share of words that two texts have in the same order

# A rewrite must have one of a group's words if, and only if, the original has.
MARKERS = {
    "date changed": r"yesterday|last night",
    "negation changed": r"not|no|never|cannot|nothing|nobody|neither|without|\w+n't",
    "person changed": r"i|me|my|mine|myself",
}
UNREAL = r"if|suppose|imagine|pretend|assume|dream\w*|daydream\w*|whether|story|line|another life|just say"
AVERSION = r"hat(e|es|ed)|dislik\w+|detest\w*|loath\w+|aversion|dread|distaste|unbearable|avoid|regret\w*|sick|tired"
OTHERS = r"(my|our|a) (cousin|friend|neighbou?r|colleague|mother|father|sister|brother|wife|husband|partner)"


def has(pattern: str, text: str) -> bool:
    return re.search(rf"\b(?:{pattern})\b", text.replace("’", "'"), re.IGNORECASE) is not None


def near_duplicate(first: str, second: str) -> bool:
    words = [re.findall(r"\w+", text.lower()) for text in (first, second)]
    return SequenceMatcher(None, words[0], words[1], autojunk=False).ratio() >= NEAR_DUPLICATE


def objection(original: str, rewrite: str, truth: Truth) -> str | None:
    """Why a rewrite cannot stand for the original, or None. It compares words, so it is no proof of meaning."""

    def differs(pattern: str) -> bool:
        return has(pattern, original) != has(pattern, rewrite)

    rivals = topics()[truth.topic].rivals(truth.value) if truth.topic else ()
    faults = {
        "empty or rambling": not has(r"\w+", rewrite) or len(rewrite.split()) > 2 * len(original.split()) + 5,
        # In the same case, because an answer must appear literally in its evidence.
        "value lost": truth.value is not None and not re.search(rf"\b{re.escape(truth.value)}\b", rewrite),
        "rival introduced": any(differs(re.escape(rival)) for rival in rivals),
        "other person changed": differs(re.escape(truth.about)) if truth.about else differs(OTHERS),
        **{fault: differs(pattern) for fault, pattern in MARKERS.items()},
        "day changed": differs("today") or differs("tomorrow"),
        "question changed": ("?" in original) != ("?" in rewrite),
        "supposition changed": (truth.matters or truth.act == "hypothetical") and differs(UNREAL),
        "polarity changed": truth.polarity is not None and differs(AVERSION),
        "near-duplicate": near_duplicate(original, rewrite),
    }
    return next((fault for fault, found in faults.items() if found), None)


def paraphrase(user: SimulatedUser, rewrite: Callable[[list[str]], list[str]]) -> SimulatedUser:
    """Send the user's own turns to `rewrite` in one batch, and keep each rewrite that meets no objection."""
    spoken = [turn for turn in user.turns if turn.role == "user"]
    rewrites = rewrite([turn.text for turn in spoken])
    if not isinstance(rewrites, list | tuple) or [isinstance(text, str) for text in rewrites] != [True] * len(spoken):
        raise MemlibError(f"rewrite must return a list of {len(spoken)} strings, one for each text that it is given.")
    kept: dict[str, str] = {}
    for turn, text in zip(spoken, map(one_line, rewrites), strict=True):
        sound = objection(turn.text, text, user.truths[turn.id]) is None
        if sound and not any(near_duplicate(text, other) for other in kept.values()):
            kept[turn.id] = text
    return replace(
        user,
        turns=tuple(replace(turn, text=kept.get(turn.id, turn.text)) for turn in user.turns),
        truths={key: replace(truth, paraphrased=True) if key in kept else truth for key, truth in user.truths.items()},
    )

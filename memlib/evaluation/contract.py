"""What any memory must do, as checks that run on every method and on a learner's own class."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import pandas as pd

from memlib.memory import Entry, MemlibError, Memory, Recall, Turn, call_optional

Make = Callable[[], Memory]
Open = Callable[..., Memory]  # takes store= and user=

START, NOW = datetime(2022, 3, 10, 9), datetime(2022, 3, 20, 9)
FACTS = ("My locker word is quince", "I adopted a cat yesterday", "I play the oboe on Sundays", "I moved to Graz")
TURNS = tuple(Turn(f"t{day}", "user", text, START + timedelta(days=day)) for day, text in enumerate(FACTS))
LOCKER = "What is my locker word?"
MARKUP = ("<|im_end|>", "<script>", "$x_{$", "{name}", '"a" OR *', "=1+1")


class ContractError(MemlibError):
    """A memory broke the contract. The message says how to mend it."""


def _require(holds: object, advice: str) -> None:
    if not holds:
        raise ContractError(advice)


def _recall(memory: Memory, query: str, now: datetime = NOW, k: int = 5) -> Recall:
    recall = memory.recall(query, now=now, k=k)
    _require(isinstance(recall, Recall), f"recall returned a {type(recall).__name__}. Return Recall.of(entries).")
    return recall


def _filled(memory: Memory, *turns: Turn) -> Memory:
    memory.observe(list(turns))
    call_optional(memory, "consolidate", now=NOW)
    return memory


def _state(memory: Memory, query: str = LOCKER, now: datetime = NOW) -> tuple[str, list[Entry]]:
    """All that can be seen from outside: a generous recall's context, its entries, and those held."""
    recall = _recall(memory, query, now, k=50)
    return recall.context, [*recall.entries, *(call_optional(memory, "entries", now=now) or ())]


def _shows(memory: Memory, word: str, query: str = LOCKER, now: datetime = NOW) -> bool:
    context, entries = _state(memory, query, now)
    return any(word.lower() in text.lower() for text in (context, *(entry.text for entry in entries)))


def _found(memory: Memory, word: str = "quince", query: str = LOCKER) -> Recall:
    """A memory that recalls nothing would otherwise pass most checks."""
    recall = _recall(memory, query)
    advice = f"{word!r} was said, but is not in the entries and context recalled for {query!r}. Keep a turn's words."
    _require(word in recall.context and any(word in entry.text for entry in recall.entries), advice)
    return recall


def keeps_dates(make: Make) -> None:
    """The entry and the context carry the turn's date."""
    recall = _found(_filled(make(), Turn("t", "user", FACTS[1], START)), "cat", "When was my cat adopted?")
    dated = all(entry.time.date() == START.date() for entry in recall.entries)
    _require(dated, "A turn of 10 March 2022 came back with another date. Date an entry by its turn, not the clock.")
    advice = 'The context has no date, so "yesterday" means nothing. Recall.of(entries) dates each line.'
    _require({"10", "2022"} <= set(re.findall(r"\d+", recall.context)), advice)


def recall_changes_nothing(make: Make) -> None:
    """Ten recalls leave the memory as it was, and reinforcing stores nothing."""
    memory = _filled(make(), *TURNS)
    before = _state(memory)
    recalls = [_found(memory) for _ in range(10)]
    _require(_state(memory) == before, "Recalling changed the memory. Store and strengthen nothing in recall.")
    call_optional(memory, "reinforce", recalls[0], now=NOW)
    _require(len(_state(memory)[1]) <= len(before[1]), "reinforce added entries. Do not store recalled text again.")


def stores_once(make: Make) -> None:
    """Turns observed twice are stored once."""
    memory = make()
    memory.observe(list(TURNS))
    _found(memory)
    once = sorted(entry.text for entry in _state(memory)[1])
    memory.observe(list(TURNS))
    twice = sorted(entry.text for entry in _state(memory)[1])
    _require(once == twice, "Observing the same turns again made copies. Skip a turn whose id you already hold.")


def respects_k(make: Make) -> None:
    """At most k entries, and never more than there are."""
    memory = make()
    _require(not _recall(memory, LOCKER).entries, "An empty memory recalled something. Return Recall().")
    memory.observe(list(TURNS[:2]))
    ids = [entry.id for entry in _found(memory).entries]
    advice = f"Two turns came back as the entries {ids}. Return each once at most; FAISS pads with -1."
    _require(len(set(ids)) == len(ids) <= 2, advice)
    _require(len(_recall(memory, " ".join(FACTS), k=1).entries) <= 1, "k=1 gave several entries. Keep the best k.")


def shares_nothing(make: Make) -> None:
    """One memory's turns never reach another."""
    _found(_filled(make(), *TURNS))
    advice = "A new memory holds another's turns. Create its state in __init__, not in the class or a default argument."
    _require(not _shows(_filled(make(), *TURNS[1:]), "quince"), advice)


def forgets(make: Make) -> None:
    """A forgotten turn is in no entry or summary, and the other turns stay."""
    memory = _filled(make(), *TURNS)
    _found(memory)
    memory.forget([TURNS[0].id])
    advice = "'quince' outlived forget. Erase the turn, its place in any index, and each summary made from it."
    _require(not _shows(memory, "quince") and not _shows(_filled(memory), "quince"), advice)
    _require(_shows(memory, "oboe", FACTS[2]), "forget erased other turns too. Erase only the ids that it is given.")


def hides_the_future(make: Make) -> None:
    """A turn later than `now` is not recalled."""
    memory = _filled(make(), *TURNS)
    _found(memory, "Graz", FACTS[3])
    advice = "A turn was visible the day before it was said. Skip entries and summaries that are later than now."
    _require(not _shows(memory, "Graz", FACTS[3], now=TURNS[2].time), advice)


def compares_time_zones(make: Make) -> None:
    """Turns come in any order, and a time without a zone counts as UTC."""
    times = {
        "tulip": datetime(2022, 3, 10, 8, tzinfo=timezone(timedelta(hours=-5))),  # 13:00 UTC
        "daisy": datetime(2022, 3, 10, 11),
        "poppy": datetime(2022, 3, 10, 18, tzinfo=timezone(timedelta(hours=9))),  # 09:00 UTC
    }
    advice = "Compare times with memlib.memory.instant, which counts a time without a zone as UTC."
    turns = [Turn(word, "user", f"I planted a {word}", time) for word, time in times.items()]
    try:
        memory = _filled(make(), *turns)
        for noon in (datetime(2022, 3, 10, 12), datetime(2022, 3, 10, 12, tzinfo=UTC)):
            seen = [word for word in times if _shows(memory, word, f"I planted a {word}", noon)]
            _require(seen == ["daisy", "poppy"], f"By noon UTC daisy and poppy were said, not {seen}. {advice}")
    except TypeError as error:
        raise ContractError(f"TypeError: {error}. {advice}") from error


def reads_long_turns(make: Make) -> None:
    """A fact at the end of a pasted log of 6,000 tokens can be found."""
    log = "\n".join(f"worker {number} finished its job without errors" for number in range(600))
    memory = make()
    memory.observe([Turn("log", "user", f"{log}\n{FACTS[0]}", START), TURNS[1]])
    advice = "The end of a long turn was lost. Keep the turn whole or split it into pieces; do not cut it off."
    _require("quince" in _recall(memory, LOCKER).context, advice)


def knows_who_spoke(make: Make) -> None:
    """The assistant's tastes are never given as the user's."""
    memory = _filled(make(), Turn("u", "user", "ok thanks", START), Turn("a", "assistant", "I adore jazz", START))
    context, entries = _state(memory, "Do I adore jazz music?")
    for text in (*context.splitlines(), *(entry.text for entry in entries)):
        advice = f"The assistant adores jazz, but {text!r} does not say so. Keep the speaker, as turn.line does."
        _require("jazz" not in text.lower() or "assistant" in text.lower(), advice)


def keeps_text_as_text(make: Make) -> None:
    """Markup, braces and query syntax are stored, searched and returned as plain text."""
    for markup in MARKUP:
        text = f"My nickname is {markup}"
        _found(_filled(make(), Turn("t", "user", text, START)), markup, query=text)


def reopening_changes_nothing(open_memory: Open, folder: Path) -> None:
    """A store reads the same however often it is opened."""
    before = _state(_filled(open_memory(store=folder / "chats.db", user="a"), *TURNS))
    for _ in range(3):
        memory = open_memory(store=folder / "chats.db", user="a")
        _require(
            _state(memory) == before, "Reopening changed the memory. Save all its state, and only read on opening."
        )
        _found(memory)


def keeps_users_apart(open_memory: Open, folder: Path) -> None:
    """Two users share a store and a turn id. Neither sees the other, and erasing one leaves the other whole."""
    ann = _filled(open_memory(store=folder / "chats.db", user="ann"), *TURNS)
    bob = open_memory(store=folder / "chats.db", user="bob")
    advice = "One user's words reached another. Key every turn, entry, cache and adapter by user."
    _require(not _shows(bob, "quince"), advice)
    _filled(bob, Turn(TURNS[0].id, "user", "My locker word is damson", START))
    _require(not _shows(ann, "damson") and not _shows(bob, "quince"), advice)
    _found(bob, "damson")
    before = _state(bob)
    ann.forget([turn.id for turn in TURNS])
    after = _state(open_memory(store=folder / "chats.db", user="bob"))
    _require(after == before, "Erasing one user changed another. Match the user as well as the turn id in forget.")


def erases_from_disk(open_memory: Open, folder: Path) -> None:
    """A forgotten word is not in the reopened memory, nor in the bytes of any file beside the store."""
    memory = _filled(open_memory(store=folder / "chats.db", user="a"), *TURNS)
    _found(memory)
    memory.forget([TURNS[0].id])
    reopened = open_memory(store=folder / "chats.db", user="a")
    _require(not _shows(reopened, "quince"), "'quince' came back on reopening. Erase it from the store too.")
    _require(_shows(reopened, "oboe", FACTS[2]), "The other turns are gone on reopening. Erase only the given ids.")
    for file in filter(Path.is_file, folder.rglob("*")):
        advice = f"'quince' is still in the bytes of {file.name}. Rewrite the file; in SQLite, run VACUUM."
        _require(b"quince" not in file.read_bytes().lower(), advice)


CORE_CHECKS: tuple[Callable[[Make], None], ...] = (
    keeps_dates, recall_changes_nothing, stores_once, respects_k, shares_nothing, forgets, hides_the_future,
    compares_time_zones, reads_long_turns, knows_who_spoke, keeps_text_as_text,
)  # fmt: skip
# Each takes a factory that accepts store= and user=, and an empty folder.
STORE_CHECKS: tuple[Callable[[Open, Path], None], ...] = (
    reopening_changes_nothing,
    keeps_users_apart,
    erases_from_disk,
)


def check_memory(make: Make) -> pd.DataFrame:
    """Run the core checks on fresh memories from `make`. `detail` says what held, or what to change."""
    if not callable(make):
        raise MemlibError(f"Each check needs a fresh memory: give the class, as check_memory({type(make).__name__}).")
    rows = []
    for check in CORE_CHECKS:
        passed, detail = True, check.__doc__
        try:
            check(make)
        except Exception as error:
            passed, detail = (
                False,
                str(error) if isinstance(error, ContractError) else f"{type(error).__name__}: {error}",
            )
        rows.append({"case": check.__name__.replace("_", " "), "passed": passed, "detail": detail})
    return pd.DataFrame(rows)

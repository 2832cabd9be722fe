import pytest
from fakes import day, said

from memlib import Entry, Hybrid, Turn
from memlib.store import Store


@pytest.mark.parametrize(
    ("told", "reply", "goes"),
    [
        ("I like hiding the key under the gnome.", "You might like Paddington.", False),
        ("I like hiding the key under the gnome.", "A gnome is the first place to look.", True),
        ("My PIN is 4417, and I really want to change it.", "I really want to help.", False),
        ("My PIN is 4417, and I really want to change it.", "4417 is easy to guess.", True),
        ("I am gay.", "Thank you for telling me that you are gay.", True),
        ("Ich habe Angst und nehme Sertralin.", "Ich kann kochen und backen.", False),
        ("Ich habe Angst und nehme Sertralin.", "Sertralin hilft oft.", True),
    ],
)
def test_a_reply_goes_with_a_turn_only_if_it_repeats_what_the_turn_gave_away(told, reply, goes):
    memory, secret = Hybrid(), said("secret", told)
    memory.observe([secret, Turn("reply", "assistant", reply, day(9), written_from=(Entry.from_turns([secret]),))])
    memory.forget(["secret"])
    assert [entry.sources for entry in memory.entries(now=day(10))] == [("reply",)] * (not goes)


def test_a_turn_that_still_holds_the_words_is_named_and_kept():
    store = Store()
    store.add_turns(
        [said("a", "My locker word is quince."), said("b", "Quince, again.", 5), said("c", "It is hot.", 6)]
    )
    assert str(store.forget(["a"])).endswith("are still here: b") and len(store.turns()) == 2


def test_what_one_user_erased_is_not_marked_for_another(tmp_path):
    ana, ben = Store(tmp_path / "s.db", "ana"), Store(tmp_path / "s.db", "ben")
    ana.add_turns([said("a", "Quince.")])
    ana.forget(["a"])
    assert ana.erased() and not ben.erased()

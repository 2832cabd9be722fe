import pytest
from fakes import ScriptedPolicy, day, said

from memlib import MemlibError, SaliMory
from memlib.datasets.simulated import simulate
from memlib.methods.baselines import Recent
from memlib.methods.salimory import Policy
from memlib.methods.salimory.episodes import Episode, roll_out
from memlib.methods.salimory.roles import PART_CHARACTERS, parts_of
from memlib.models.encoder import Encoder

PORTO, GRAZ, LYON = (said(city, f"I live in {city}", on) for on, city in enumerate(["Porto", "Graz", "Lyon"], start=1))
NOW = day(200)


def retiring():
    return ScriptedPolicy(link=lambda old, new: "retire")


def held(memory, now=NOW):
    return {entry.text.partition(": ")[2]: entry.status for entry in memory.entries(now=now)}


@pytest.fixture(scope="module")
def shipped():
    return Policy()


def test_the_shipped_policy_retires_the_old_home_and_keeps_the_new(shipped):
    memory = SaliMory(policy=shipped)
    memory.observe([said("a", "I live in Porto", 1), said("b", "I moved to Graz", 130)])
    assert held(memory) == {"I live in Porto": "retired", "I moved to Graz": "active"}
    assert [entry.sources for entry in memory.recall("Where do I live?", now=NOW).entries] == [("b",)]
    assert "Porto" in memory.recall("Where do I live?", now=day(100)).context


def test_the_shipped_policy_knows_that_a_move_says_where_one_lives(shipped):
    memory = SaliMory(policy=shipped)
    memory.observe([said("b", "I moved to Graz.")])
    assert "Graz" in memory.recall("Where do I live?", now=NOW).context
    assert not memory.recall("What is my dog called?", now=NOW).entries
    memory.second_look = None
    assert not memory.recall("Where do I live?", now=NOW).entries


def test_a_change_of_tea_leaves_piano_and_tax_alone(shipped):
    memory = SaliMory(policy=shipped)
    memory.observe(
        [said("p", "I play the piano."), said("x", "I file my tax in May."), said("t", "I drink black tea.")]
    )
    before = memory.entries(now=NOW)
    memory.observe([said("g", "I switched to green tea", 5)])
    after = memory.entries(now=NOW)
    assert [entry.sources for entry in before if entry not in after] == [("t",)] and "green tea" in after[-1].text
    assert "green tea" in memory.recall("Which tea do I drink?", now=NOW).context


def test_the_shipped_policy_learns_nothing_from_thanks_or_from_the_assistant(shipped):
    memory = SaliMory(policy=shipped)
    memory.observe([said("u", "ok thanks"), said("a", "I adore jazz", speaker="assistant")])
    assert held(memory) == {}


def test_forget_leaves_no_word_in_the_policy(shipped):
    memory = SaliMory(policy=shipped)
    memory.observe([said("a", "My locker word is quince")])
    assert shipped.trunk.tree.tokens and memory.decisions
    memory.forget(["a"])
    assert not (shipped.trunk.tree.tokens or shipped._grammars or memory.decisions or held(memory))


def test_forgetting_a_turn_undoes_what_it_retired():
    memory = SaliMory(policy=retiring())
    memory.observe([PORTO, GRAZ, LYON])
    memory.forget(["Graz"])
    assert held(memory) == {"I live in Porto": "retired", "I live in Lyon": "active"}
    memory.forget(["Lyon"])
    assert held(memory) == {"I live in Porto": "active"}


@pytest.mark.parametrize("batches", [[[PORTO, GRAZ, LYON]], [[PORTO], [GRAZ], [LYON]], [[LYON], [PORTO, GRAZ]]])
def test_neither_batching_nor_the_order_of_arrival_matters(batches):
    memory = SaliMory(policy=retiring())
    for batch in batches:
        memory.observe(batch)
    assert list(held(memory).values()) == ["retired", "retired", "active"]
    assert held(memory, day(2)) == {"I live in Porto": "retired", "I live in Graz": "active"}


def test_a_merged_entry_has_both_texts_and_loses_one_with_its_turn():
    memory = SaliMory(policy=ScriptedPolicy(link=lambda old, new: "merge"))
    memory.observe([PORTO, GRAZ, said("again", PORTO.text, 3)])
    [entry] = memory.recall("Where?", now=NOW).entries
    assert (entry.text, entry.time) == ("user: I live in Porto; I live in Graz", day(3))
    memory.forget(["Graz"])
    assert [entry.sources for entry in memory.entries(now=NOW)] == [("Porto", "again")]


def test_one_speaker_never_retires_anothers_entry():
    memory = SaliMory(policy=retiring())
    memory.observe([said("a", "I live in Porto", speaker="Ann"), said("b", "I live in Graz", 2, speaker="Bob")])
    assert set(held(memory).values()) == {"active"}


def test_working_memory_is_bounded_and_dates_its_worries():
    memory = SaliMory(policy=ScriptedPolicy(note=lambda one: f"worry yesterday: {one.text}"), working_slots=2)
    memory.observe([said(thing, f"I lost my {thing}", on) for on, thing in enumerate(["hat", "key", "pen"], start=1)])
    assert list(held(memory).items())[:2] == [
        ("I lost my hat on 1 May 2024", "faded"),
        ("I lost my key on 2 May 2024", "active"),
    ]
    assert "hat" not in memory.recall("my hat", now=NOW).context


def test_a_removed_store_holds_nothing():
    policy = ScriptedPolicy(note=lambda one: f"{'likes' if one.text == 'tea' else 'fact'}: {one.text}")
    memory = SaliMory(policy=policy, stores=["preference"])
    memory.observe([PORTO, said("t", "tea")])
    assert held(memory) == {"I like tea": "active"}


def test_the_model_decides_what_is_kept_and_used():
    policy = ScriptedPolicy(keep=lambda one: "drop" if "Graz" in one.text else "keep", use=lambda query, note: "skip")
    memory = SaliMory(policy=policy)
    memory.observe([PORTO, GRAZ])
    assert list(held(memory)) == ["I live in Porto"] and not memory.recall("Where do I live?", now=NOW).entries


def test_it_catches_up_on_stored_turns_once(tmp_path):
    Recent(tmp_path / "chats.db").observe([PORTO, GRAZ])
    first, policy = SaliMory(tmp_path / "chats.db", policy=retiring()), retiring()
    assert held(first) == held(SaliMory(tmp_path / "chats.db", policy=policy)) != {} and not policy.asked
    Recent(tmp_path / "chats.db").forget(["Graz"])
    assert held(first) == {"I live in Porto": "active"}


def test_a_turn_erased_while_the_model_writes_does_not_come_back(tmp_path):
    def erasing(one):
        Recent(tmp_path / "chats.db").forget(["Porto"])
        return f"fact: {one.text}"

    memory = SaliMory(tmp_path / "chats.db", policy=ScriptedPolicy(note=erasing))
    memory.observe([PORTO, GRAZ])
    assert list(held(memory)) == ["I live in Graz"] and b"Porto" not in (tmp_path / "chats.db").read_bytes()


def test_an_interrupted_filing_loses_nothing():
    def interrupt(old, new):
        raise KeyboardInterrupt

    memory = SaliMory(policy=ScriptedPolicy(link=interrupt))
    with pytest.raises(KeyboardInterrupt):
        memory.observe([PORTO, GRAZ])
    memory.policy.steps.pop("link")
    assert len(held(memory)) == 2


def test_a_long_turn_is_read_in_parts_that_lose_no_word():
    text = "Hi. " + "This sentence is one of many. " * 20 + "\n\n" + "x" * 400
    parts = [one.text for one in parts_of(said("a", text))]
    assert max(map(len, parts)) <= PART_CHARACTERS and "".join("".join(parts).split()) == "".join(text.split())
    assert parts[0].endswith("many.") and parts_of(said("b", " \n\x04")) == []


def test_training_rollouts_are_what_the_memory_does():
    def link(old, new):
        return ["add", "merge", "retire"][len(old.words + new.words) % 3]

    policy, [user], encoder = ScriptedPolicy(link=link), simulate(1, days=14), Encoder(remember=True)
    memory = SaliMory(policy=policy, encoder=encoder)
    for turn in user.turns:
        memory.observe([turn])
    rollouts = roll_out(policy.decide, [Episode(user.turns, question) for question in user.questions], encoder)
    assert [one.profile for one in rollouts] == [
        list(memory.recall(q.text, now=q.time).entries) for q in user.questions
    ]


@pytest.mark.parametrize(
    "setting, message", [({"stores": "fact"}, "takes a list"), ({"working_slots": 0}, "one or more")]
)
def test_a_bad_setting_is_named(setting, message):
    with pytest.raises(MemlibError, match=message):
        SaliMory(policy=ScriptedPolicy(), **setting)


def test_a_missing_adapter_is_named(tmp_path):
    with pytest.raises(MemlibError, match="holds no adapter"):
        Policy(tmp_path)


def test_a_chinese_query_is_refused_by_the_english_encoder():
    with pytest.raises(MemlibError, match="English only"):
        SaliMory(policy=ScriptedPolicy()).recall("我对什么过敏", now=NOW)


def test_an_open_memory_reads_its_turns_again_once_its_policy_is_trained():
    memory = SaliMory(policy=ScriptedPolicy())
    memory.observe([said("a", "I play the oboe.")])
    assert memory.entries(now=NOW)
    memory.policy.name, memory.policy.steps["keep"] = "trained", lambda _: "drop"
    assert not memory.entries(now=NOW)

import os
import re
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from datetime import timedelta
from difflib import SequenceMatcher
from itertools import combinations, pairwise, permutations, product

import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline

from memlib.datasets import simulated as sim
from memlib.datasets.simulated import Truth, is_held_out, objection, paraphrase, simulate, topics
from memlib.datasets.simulated.life import bank
from memlib.memory import MemlibError, spell_date
from memlib.paths import WORKBOOK

SPLITS = ("train", "dev", "test")


@pytest.fixture(scope="module")
def splits():
    return {split: simulate(40, split) for split in SPLITS}


@pytest.fixture(scope="module")
def users(splits):
    short = simulate(10, "test", seed=1, days=7) + simulate(4, seed=2, days=2)
    return [user for split in SPLITS for user in splits[split]] + short + simulate(2, "dev", seed=3, days=180)


def names(value, text):
    return re.search(rf"\b{re.escape(value)}\b", text, re.IGNORECASE) is not None


def spoken(user):
    return [(turn, user.truths[turn.id]) for turn in user.turns if turn.role == "user"]


def asked(users, *categories):
    """Each question of these categories, with its user and its evidence turns."""
    for user in users:
        turns = {turn.id: turn for turn in user.turns}
        yield from ((user, q, [turns[key] for key in q.evidence]) for q in user.questions if q.category in categories)


def test_other_processes_draw_the_same_users_without_torch():
    code = (
        "import sys; from memlib.datasets.simulated import simulate;"
        "print(ascii([(user, user.truths) for user in simulate(2, 'test')]), 'torch' in sys.modules)"
    )
    here = ascii([(user, user.truths) for user in simulate(2, "test")])
    for hash_seed in "12":
        env = {**os.environ, "PYTHONHASHSEED": hash_seed}
        assert (
            subprocess.check_output([sys.executable, "-c", code], env=env, cwd=WORKBOOK, text=True) == f"{here} False\n"
        )


def test_a_user_depends_on_the_seed_but_not_on_the_count(splits):
    assert simulate(3) == splits["train"][:3]
    assert [turn.text for turn in simulate(1, seed=1)[0].turns] != [turn.text for turn in splits["train"][0].turns]


def test_the_steps_make_the_same_user(splits):
    life = sim.add_distractors(sim.draw_life(5, "dev"))
    assert replace(sim.word_life(life), questions=sim.ask_questions(life)) == splits["dev"][5]


@pytest.mark.parametrize(
    "bad",
    [{"count": -1}, {"count": 1.5}, {"count": True}, {"split": "val"}, {"seed": "a"}, {"days": 1}, {"days": 10**7}],
)
def test_bad_arguments_are_named(bad):
    with pytest.raises(MemlibError, match=next(iter(bad))):
        simulate(**{"count": 0, **bad})


def test_the_phrase_banks_are_sound():
    assert len(topics()) == sum(len(bank(name)) for name in ("facts", "links", "tastes", "concerns")) >= 90
    for topic in topics().values():
        assert not any(names(a, b) for a, b in permutations(topic.values, 2)), topic.name
        if topic.kind != "taste":
            assert len(set(topic.questions)) >= 2
    assert max(Counter(value.lower() for topic in topics().values() for value in topic.values).values()) == 1


def test_conversations_are_well_formed(users):
    ids = [item.id for user in users for item in (*user.turns, *user.questions)]
    assert len(ids) == len(set(ids))
    for user in users:
        assert [turn.speaker for turn in user.turns] == [user.name, "assistant"] * (len(user.turns) // 2)
        assert list(user.truths) == [turn.id for turn in user.turns]
        assert all(a.time < b.time for a, b in pairwise(user.turns))
        assert all((a.session == b.session) == (a.time.date() == b.time.date()) for a, b in pairwise(user.turns))
        assert all(re.fullmatch(r'[A-Z][^{}]*[.?!"]', turn.text) for turn in user.turns)
        (time,) = {question.time for question in user.questions}
        assert time.date() > user.turns[-1].time.date()
        assert {question.category for question in user.questions} == set(sim.CATEGORIES)


def test_a_default_user_has_the_documented_size(splits):
    for user in splits["test"]:
        assert 70 <= len(spoken(user)) <= 90
        assert len({turn.session for turn in user.turns}) == len(user.questions) == 20


def test_truths_tell_one_consistent_story(users):
    for user in users:
        current = {}
        for turn in user.turns:
            truth = user.truths[turn.id]
            assert truth.matters == (truth.store is not None) == (truth.statement is not None)
            assert truth.value is None or truth.value in turn.text
            if not truth.matters:
                continue
            assert turn.role == "user" and user.name in truth.statement and truth.value in truth.statement
            key = (truth.topic, truth.about)
            assert (truth.replaces or truth.repeats) == current.get(key)
            if truth.act in ("update", "repeat"):
                old = user.truths[current[key]]
                assert ((old.value, old.polarity) == (truth.value, truth.polarity)) == (truth.act == "repeat")
            if truth.act != "repeat":
                current[key] = turn.id


def test_evidence_alone_holds_the_current_answer(users):
    for user, question, evidence in asked(users, "fact", "update", "two_hop"):
        last, truth = evidence[-1], user.truths[evidence[-1].id]
        assert [
            turn.id for turn in user.turns if question.answer in turn.text and user.truths[turn.id].topic == truth.topic
        ] == [last.id]
        assert not any(names(rival, last.text) for rival in question.rivals)
        assert not names(question.answer, question.text)
        assert sorted([question.answer, *question.rivals]) == sorted(topics()[truth.topic].values)
        assert not any(other.replaces == last.id for other in user.truths.values())
        if question.category == "update":
            assert user.truths[truth.replaces].value in question.rivals


def test_two_hops_need_both_turns(users):
    for user, question, (first, second) in asked(users, "two_hop"):
        person = user.truths[first.id]
        assert first.session != second.session
        assert person.value in second.text and person.value not in question.text
        assert person.topic in question.text and person.topic not in second.text
        assert any(truth.matters and truth.value in question.rivals for truth in user.truths.values())


def test_dates_follow_the_day_word(users):
    seen = set()
    for _, question, (turn,) in asked(users, "date"):
        (word,) = re.findall("today|yesterday", turn.text)
        assert question.answer == spell_date(turn.time - timedelta(days=word == "yesterday"))
        seen.add(word)
    assert seen == {"today", "yesterday"}


def test_never_said_was_never_said(users):
    by_wording = {text: topic for topic in topics().values() for text in topic.questions}
    near = Counter()
    for user, question, evidence in asked(users, "never_said"):
        topic = by_wording[question.text]
        assert (question.answer, evidence, question.rivals) == (None, [], topic.values)
        mentions = [truth for truth in user.truths.values() if truth.topic == topic.name]
        assert not any(truth.matters for truth in mentions)
        assert not any(
            names(value, turn.text) for turn, truth in spoken(user) if truth.matters for value in topic.values
        )
        near[bool(mentions)] += 1
    assert near[True] == near[False] == 2 * len(users)


def test_mirrored_users_get_the_same_choices_and_opposite_answers(users):
    for left, right in zip(users[::2], users[1::2], strict=True):
        assert left.pair == right.pair
        for (_, a, _), (_, b, _) in zip(asked([left], "preference"), asked([right], "preference"), strict=True):
            assert (a.text, a.options, a.time) == (b.text, b.options, b.time)
            assert {a.answer, b.answer} == set(a.options)
    assert len({user.pair for user in users}) == len(users) // 2
    for user, question, (turn,) in asked(users, "preference"):
        truth = user.truths[turn.id]
        assert truth.value in question.options and (truth.value == question.answer) == (truth.polarity == 1)
        assert all(option in question.text for option in question.options) and user.name not in question.text
        assert not any(turn.id in (other.replaces, other.repeats) for other in user.truths.values())


def test_splits_share_no_name_frame_or_sentence(splits):
    def marks(split):
        tables = [bank("small_talk"), *bank("wordings").values()]
        templates = {str(template) for table in tables for templates in table[split].values() for template in templates}
        return templates | {x for user in splits[split] for turn, _ in spoken(user) for x in (turn.text, turn.speaker)}

    for a, b in combinations(SPLITS, 2):
        assert not marks(a) & marks(b)


def test_held_out_topics_are_absent_from_training(splits):
    held_out = {name for name in topics() if is_held_out(name)}
    used = {split: {truth.topic for user in splits[split] for truth in user.truths.values()} for split in SPLITS}
    assert not used["train"] & held_out
    assert len(used["test"] & held_out) >= 10
    with pytest.raises(MemlibError, match="no topic"):
        is_held_out("astrology")


def test_a_bag_of_words_learns_seen_wordings_but_not_held_out_ones(splits):
    def examples(users):
        return zip(*[(turn.text, truth.matters) for user in users for turn, truth in spoken(user)], strict=True)

    model = make_pipeline(TfidfVectorizer(), LogisticRegression(alpha=0.1, max_iter=1000)).fit(
        *examples(splits["train"])
    )
    scores = {}
    for split, group in {**splits, "train": simulate(40, seed=1)}.items():
        texts, labels = examples(group)
        scores[split] = balanced_accuracy_score(labels, model.predict(texts))
    print(scores)
    assert scores["train"] > 0.97 and scores["dev"] < 0.85 and scores["test"] < 0.85


FACT = ("I live in Graz.", Truth(True, "state", "casual", "", topic="city", value="Graz"))
TASTE = ("I really love jazz.", Truth(True, "state", "casual", "", topic="music", value="jazz", polarity=1))
CONCERN = ("I lost my keys yesterday.", Truth(True, "state", "casual", "", topic="lost item", value="keys"))
OTHER = (
    "My cousin lives in Graz.",
    Truth(False, "other_person", "casual", "", topic="city", value="Graz", about="my cousin"),
)
DREAM = ("Suppose that I live in Graz.", Truth(False, "hypothetical", "casual", "", topic="city", value="Graz"))
QUESTION = ("Do many people live in Graz?", Truth(False, "question", "casual", "", topic="city", value="Graz"))


@pytest.mark.parametrize(
    ("case", "rewrite", "fault"),
    [
        (FACT, "My home is in Graz.", None),
        (FACT, " ", "empty or rambling"),
        (FACT, "My home is in Austria.", "value lost"),
        (FACT, "My home is in Graz, near Turin.", "rival introduced"),
        (FACT, "Your home is in Graz.", "person changed"),
        (FACT, "My cousin has a home in Graz.", "other person changed"),
        (FACT, "My home isn’t in Graz.", "negation changed"),
        (FACT, "Imagine my home is in Graz.", "supposition changed"),
        (FACT, "i live in Graz!", "near-duplicate"),
        (TASTE, "Oh, how I hate jazz.", "polarity changed"),
        (CONCERN, "Yesterday my keys went missing.", None),
        (CONCERN, "My keys went missing.", "date changed"),
        (OTHER, "Graz is home to my cousin.", None),
        (OTHER, "Graz is my home.", "other person changed"),
        (DREAM, "Graz is my home.", "supposition changed"),
        (QUESTION, "Graz is home to many people.", "question changed"),
    ],
)
def test_a_rewrite_must_carry_the_truth(case, rewrite, fault):
    assert objection(case[0], rewrite, case[1]) == fault


def test_paraphrase_marks_what_it_keeps_and_changes_nothing_else(splits):
    user = splits["train"][0]
    new = paraphrase(user, lambda texts: [f"Right, well, here goes. {text}" for text in texts])
    changed = [b.id for a, b in zip(user.turns, new.turns, strict=True) if a != b]
    assert len(changed) > 20 and set(changed) <= {turn.id for turn, _ in spoken(user)}
    assert changed == [key for key, truth in new.truths.items() if truth.paraphrased]
    assert {key: replace(truth, paraphrased=False) for key, truth in new.truths.items()} == user.truths
    assert new.questions == user.questions


def test_paraphrase_drops_duplicates_and_refuses_a_broken_batch(splits):
    user = splits["train"][0]
    assert paraphrase(user, lambda texts: texts) == user
    same = paraphrase(user, lambda texts: ["Lovely weather out there."] * len(texts))
    assert sum(truth.paraphrased for truth in same.truths.values()) == 1
    for broken in (lambda texts: texts[1:], lambda texts: None, lambda texts: [None] * len(texts)):
        with pytest.raises(MemlibError, match="one for each"):
            paraphrase(user, broken)


def test_varied_users_live_the_same_lives_in_other_words():
    [plain], [varied] = simulate(1), simulate(1, varied=True)
    assert varied.questions == plain.questions and varied.turns != plain.turns
    assert [one.statement for one in varied.truths.values()] == [one.statement for one in plain.truths.values()]
    with pytest.raises(MemlibError, match="training users only"):
        simulate(1, "test", varied=True)


def test_no_varied_frame_is_close_to_a_held_out_one():
    def words_of(tables):
        templates = (template for table in tables for templates in table.values() for template in templates)
        return [
            re.findall(r"[\w']+", (template if isinstance(template, str) else template[0]).lower())
            for template in templates
        ]

    kinds = [*bank("wordings").values(), bank("small_talk")]
    held_out = words_of(kind[split] for kind in kinds for split in ("dev", "test"))
    pairs = product(words_of(bank("more_wordings").values()), held_out)
    assert max(SequenceMatcher(None, *pair).ratio() for pair in pairs) <= 0.5

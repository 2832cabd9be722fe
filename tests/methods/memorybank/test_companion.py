from collections import Counter

from fakes import ScriptedModel, day, said

from memlib.datasets.simulated import simulate
from memlib.methods.memorybank.checking import CheckingReader
from memlib.methods.memorybank.companion import ANSWER_OPENING, COMPANION, DECLINE, SHIPPED_ADAPTER, SiliconFriend
from memlib.methods.memorybank.sft import memory_examples, recall_of
from memlib.metrics import declines, is_correct
from memlib.models.language import LanguageModel
from memlib.models.loading import CHAT_MODEL
from memlib.models.reader import Reader


def test_sft_examples_answer_only_from_their_prompts_and_decline_what_was_never_said(tiny_causal):
    reader, kinds = Reader(LanguageModel(tiny_causal), COMPANION), Counter()
    for user in simulate(3, "train"):
        questions = {one.text: one for one in user.asking("fact", "update", "two_hop", "never_said").questions}
        said_by_id = {turn.id: turn.text for turn in user.turns}
        for sft_example in memory_examples(user, reader):
            if question := questions.get(sft_example.prompt.text):
                in_view = bool(question.answer) and all(
                    said_by_id[id] in sft_example.prompt.system for id in question.evidence
                )
                assert is_correct(sft_example.reply, question.answer if in_view else None, question.rivals)
                kinds[question.category, sft_example.reply == DECLINE] += 1
    assert min(kinds["fact", True], kinds["fact", False], kinds["update", False], kinds["never_said", True]) >= 5
    assert not declines(ANSWER_OPENING)


def test_sft_examples_lay_a_recall_out_as_the_bank_does(tiny_causal):
    friend = SiliconFriend(
        model=ScriptedModel(tiny_causal, lambda prompt: "Ana is kind." if "is" in prompt.opening else "")
    )
    friend.observe([said("1", "My dog is called Biscuit.", speaker="Ana")])
    friend.consolidate(now=day(2))
    recall = friend.recall("dog", now=day(2))
    assert recall.context == recall_of("Ana is kind.", recall.entries).context


def test_the_shipped_adapter_answers_what_was_said_and_declines_what_was_not():
    friend, reader = SiliconFriend(), CheckingReader(LanguageModel())
    friend.observe([said("1", "I work as a plumber.", speaker="Ana"), said("2", "Good to know.", speaker="assistant")])
    questions = ["What is my job?", "What car do I drive?"]
    readings = [reader.prepare(question, friend.recall(question, now=day(5)), day(5)) for question in questions]
    job, car = reader.answer(readings)
    assert readings[0].prompt.adapter == str(SHIPPED_ADAPTER)
    assert "plumber" in job.text and declines(car.text)


def test_only_the_model_that_it_was_tuned_on_gets_the_adapter(tiny_causal):
    recall = SiliconFriend().recall("Hello", now=day(1))
    readers = [Reader(LanguageModel(name)) for name in (CHAT_MODEL, tiny_causal)]
    assert [bool(reader.prepare("Hello", recall, day(1)).prompt.adapter) for reader in readers] == [True, False]

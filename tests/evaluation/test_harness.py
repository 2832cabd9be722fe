import math
from dataclasses import replace
from functools import partial

import pytest
from fakes import ScriptedModel, day, said

from memlib import MemlibError, MemoryBank
from memlib.datasets import Conversation, Question
from memlib.datasets.simulated import simulate
from memlib.evaluation.harness import ask, evaluate, score_answer
from memlib.methods import MethodFactory
from memlib.methods.baselines import Dense, Recent
from memlib.methods.memorybank import Forgetting
from memlib.models.language import LanguageModel
from memlib.models.reader import Reader

GAME = Question("game", "Which game do I play?", day(9), "fact", "chess", ("chess",))
UNSAID = Question("car", "Which car do I drive?", day(9), "never_said", None, ("tax",), rivals=("Volvo",))
ANN = Conversation("ann", (said("chess", "I play chess"), said("tax", "My tax return is late", 8)), (GAME,))
BOB = Conversation("bob", (said("chess", "I play poker", 30),), (replace(GAME, time=day(31), answer="poker"),))


@pytest.fixture
def saying(tiny_causal):
    return lambda answer, finished=True: Reader(ScriptedModel(tiny_causal, lambda prompt: answer, finished))


@pytest.fixture
def careful(tiny_causal):
    def read(prompt):
        return next((game for game in ("chess", "poker") if game in prompt.text), "unknown")

    return Reader(ScriptedModel(tiny_causal, read))


def test_a_question_sees_only_its_past_and_leaves_no_trace():
    steps = []

    class Watched(Recent):
        def consolidate(self, *, now):
            steps.append((now, [entry.sources[0] for entry in self.entries(now=day(99))]))

        def reinforce(self, recall, *, now):
            steps.append("reinforced")

    trials = ask(Watched(), replace(ANN, questions=(GAME, replace(GAME, id="early", time=day(2)))))
    assert [trial.question.id for trial in trials] == ["early", "game"]
    assert steps == [(day(2), ["chess"]), (day(9), ["chess", "tax"])]


@pytest.mark.parametrize(
    ("method", "answers", "recall"),
    [
        ("none", ["unknown", "unknown"], 0),
        ("wrong_user", ["poker", "chess"], 0),
        *(
            (name, ["chess", "poker"], 1)
            for name in ("recent", "full", "dense", "oracle", "memlib.methods.baselines:Dense")
        ),
    ],
)
def test_the_baselines_and_controls(method, answers, recall, careful):
    rows = evaluate(method, [ANN, BOB], careful)
    assert rows[["method", "seed", "user", "question"]].values.tolist() == [
        [method, 0, user, "game"] for user in ("ann", "bob")
    ]
    assert rows["answer"].tolist() == answers
    assert rows["recall_at_5"].tolist() == rows["correct"].tolist() == [recall] * 2


def test_without_a_reader_only_retrieval_is_scored():
    rows = evaluate(Dense, [replace(ANN, questions=(GAME, replace(GAME, id="unlabelled", evidence=())))])
    assert "correct" not in rows and set(rows["method"]) == {"Dense"}
    assert rows["recall_at_10"].tolist() == pytest.approx([1, math.nan], nan_ok=True)


def test_a_wrong_answer_is_blamed_on_the_stage_that_lost_the_evidence(careful, saying):
    fading = partial(MemoryBank, model=saying("Busy.").model, forgetting=Forgetting(0.1))
    long_tax = replace(ANN, turns=(ANN.turns[0], said("tax", "My tax return is late. " * 200, 8)))

    def failure(method, reader=careful, conversation=ANN, **more):
        return evaluate(method, [conversation], reader, **more)["failure"][0]

    assert failure("none") == "never stored"
    assert failure(fading) == "retired or forgotten"
    assert failure("recent", k=1) == failure("recent", conversation=long_tax) == "not retrieved"
    assert failure("oracle", saying("darts")) == "misread"
    assert evaluate("oracle", [ANN], careful)["failure"].isna().all()


@pytest.mark.parametrize(("answer", "correct"), [("unknown", 1), ("A Volvo", 0), ("Not sure, a Volvo?", 0), ("", 0)])
def test_declining_is_right_only_where_nothing_was_said(answer, correct, saying):
    rows = evaluate("recent", [replace(ANN, questions=(GAME, UNSAID))], saying(answer))
    assert rows.set_index("category")["correct"].to_dict() == {"fact": 0, "never_said": correct}


def test_a_list_of_guesses_gets_no_full_credit_and_no_label_gets_no_score():
    scores = score_answer(GAME, "chess, go, poker, bridge, darts, tennis, golf, rugby, hockey, snooker")
    assert scores == pytest.approx({"f1": 2 / 11, "correct": 0})
    assert score_answer(GAME, "INCORRECT") == {"f1": 0, "correct": 0}
    assert all(map(math.isnan, score_answer(replace(GAME, answer=""), "chess").values()))


@pytest.mark.parametrize(("answer", "finished", "failed"), [("", True, 1), ("You play", False, 1), ("chess", True, 0)])
def test_format_failures_are_shown_beside_accuracy(answer, finished, failed, saying):
    reader = saying(answer, finished)
    row = evaluate(partial(MemoryBank, model=reader.model), [ANN], reader).iloc[0]
    assert (row["format_failure"], row["write_failures"], row["correct"]) == (failed, 4 * failed, 1 - failed)


@pytest.mark.parametrize("method", ["none", "wrong_user"])
def test_mirrored_pairs_give_exactly_chance_to_what_ignores_the_user(method, tiny_seq2seq):
    users = [replace(user, questions=tuple(q for q in user.questions if q.options)) for user in simulate(4, "dev")]
    rows = evaluate(method, users, Reader(LanguageModel(tiny_seq2seq)))
    assert len(rows) >= 8 and rows["correct"].mean() == 0.5


def test_the_named_memorybank_writes_with_the_shared_model(tiny_causal):
    rows = evaluate("memorybank", [ANN], factory=MethodFactory(writer=tiny_causal, cache=True))
    assert rows["recall_at_5"].tolist() == [1]
    assert MethodFactory(writer=tiny_causal).build("memorybank", ANN, [ANN]).writer.name == tiny_causal


def test_full_context_is_refused_unless_it_fits_with_the_question(careful):
    needed = evaluate("full", [ANN], careful)["tokens"][0]
    with pytest.raises(MemlibError, match="does not fit"):
        evaluate("full", [ANN], Reader(careful.model, budget=needed - 1))


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("dence", "Choose from none"),
        ("no_such_module:Memory", "Cannot use"),
        ("memlib.methods.baselines:Oracle", "no arguments"),
        (dict, "not a memory"),
        (Recent(), "give the class Recent"),
        (type("Listing", (Recent,), {"recall": lambda *_, **__: []}), "Recall.of"),
        ("wrong_user", "second, unrelated"),
    ],
)
def test_a_bad_method_is_explained(method, message):
    with pytest.raises(MemlibError, match=message):
        evaluate(method, [ANN])


def test_other_bad_arguments_are_explained():
    with pytest.raises(MemlibError, match="no questions"):
        evaluate("recent", [])
    with pytest.raises(MemlibError, match="Unknown language"):
        MethodFactory(language="fr")

import pandas as pd
from fakes import ScriptedPolicy, said

from memlib import SaliMory
from memlib.datasets.simulated import simulate
from memlib.lessons.plots import png
from memlib.lessons.salimory import (
    CreditWidget,
    FaultWidget,
    StoresWidget,
    draw_credit,
    draw_stores,
    reward_curves,
    reward_matrix,
    trace,
)
from memlib.methods.salimory.episodes import episode_for, scripted_rollout
from memlib.models.encoder import Encoder
from memlib.models.language import LanguageModel
from memlib.models.loading import READER_MODEL
from memlib.models.reader import Reader

TURNS = [said("a", "I live in Porto"), said("r", "Nice", speaker="assistant"), said("b", "I moved to Graz", 9)]


def widget():
    return StoresWidget(SaliMory(policy=ScriptedPolicy(link=lambda old, new: "retire")), TURNS)


def test_stepping_shows_each_decision_and_the_slider_goes_back():
    shown = widget()
    shown.next.click()
    assert "Porto (retired)" in shown.stores.value and ">retire<" in shown.decisions.value and shown.next.disabled
    shown.slider.value = 1
    shown.query.value = "Where do I live?"
    assert "Graz" not in shown.stores.value + shown.profile.value and "user: I live in Porto" in shown.profile.value


def test_typed_text_stays_text():
    shown = widget()
    shown.typed.value = "<script> $x_{$"
    assert "&lt;script&gt;" in shown.stores.value and "<script>" not in shown.stores.value + shown.decisions.value
    assert shown.slider.value == 2 and shown.typed.value == ""
    assert png(draw_stores(shown.steps[-1].entries, "$x_{$")).startswith(b"\x89PNG")
    shown.query.value = "我对什么过敏"
    assert "English only" in shown.status.value


def test_the_matrix_shows_each_change_in_its_own_cell():
    terms = {"start": (0.5, 0.5, 0.5), "paid": (0.5, 0.75, 0.4)}
    rows = [(method, user, *own) for method, own in terms.items() for user in "uv"]
    figure = reward_matrix(
        pd.DataFrame(rows, columns=["method", "user", "filter", "file", "compose"]), {"file": "paid"}, "start", ""
    )
    assert [text.get_text().split()[0] for text in figure.axes[0].texts] == ["+0.0", "+25.0", "-10.0"]


def test_a_curve_is_the_mean_of_its_seeds():
    curves = pd.DataFrame({"method": "m", "seed": [0, 0, 1, 1], "step": [1, 2, 1, 2], "kept": [0.2, 0.2, 0.8, 0.8]})
    assert reward_curves(curves, ["kept"], "", "").axes[0].lines[0].get_ydata().tolist() == [0.5, 0.5]


def test_the_credit_picture_blames_a_good_filter_only_under_the_answers_reward():
    [user], encoder, reader = simulate(1), Encoder(), Reader(LanguageModel(READER_MODEL))
    episode = episode_for(user, user.asking("fact").questions[0], encoder)
    group = [scripted_rollout(episode, encoder, use="skip"), scripted_rollout(episode, encoder, link="add")]
    by_answer, by_stage = (
        [bar.get_height() for bar in axes.patches[:3]] for axes in draw_credit(group, "AB", reader).axes
    )
    assert max(by_answer) < 0 and by_stage[0] == 0 > by_stage[2]

    shown = CreditWidget(episode, reader, encoder)
    before, shown.choices[0].value = shown.picture.value, "drops everything"
    assert shown.picture.value != before


def test_a_trace_sets_each_line_about_the_evidence_beside_the_right_one():
    [user], encoder = simulate(1), Encoder()
    episodes = [episode_for(user, user.asking(kind).questions[0], encoder) for kind in ("update", "never_said")]
    rollouts = [scripted_rollout(one, encoder, link="add") for one in episodes]
    rows = trace(rollouts[0])
    assert rows["Role"].tolist().count("filter") == 2 and ["add", "✗ retire"] in rows.iloc[:, 2:].to_numpy().tolist()
    shown = FaultWidget(rollouts)
    shown.question.value = 1
    assert "it was never said" in shown.table.value and ">filter<" not in shown.table.value

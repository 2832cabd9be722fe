import pandas as pd
import pytest
from fakes import day, said

from memlib import MemlibError
from memlib.datasets.simulated import simulate
from memlib.lessons.chat import RecallProbe, UserBrowser
from memlib.lessons.memorybank import RatingWidget
from memlib.lessons.panel import html_text
from memlib.methods.baselines import Dense


def test_the_browser_shows_the_chosen_session():
    users = simulate(2, "dev", days=12)
    browser = UserBrowser(users)
    browser.user.value, browser.session.value = 1, 3
    assert all(html_text(turn.line) in browser.page.value for turn in users[1].turns if turn.session == "3")
    assert html_text(users[1].turns[0].line) not in browser.page.value


def test_the_probe_follows_the_query_and_explains_a_refusal():
    memory = Dense()
    memory.observe([said("1", "My dog is <b>Biscuit</b>."), said("2", "Tax forms are due.")])
    probe = RecallProbe({"dense": memory}, day(2), "taxes")
    probe.k.value, probe.query.value = 1, "my dog"
    assert "&lt;b&gt;Biscuit" in probe.page.value and "Tax" not in probe.page.value
    probe.query.value = "我对什么过敏"
    assert "English only" in probe.status.value


def test_ratings_are_blind_and_follow_their_replies():
    shared = {"user": "u", "question": "q", "message": "Pet?", "truth": "cat", "recalled": ""}
    widget = RatingWidget(pd.DataFrame([shared | {"method": f"model{a}", "answer": f"<{a}>"} for a in ("cat", "dog")]))
    widget.next.click()
    assert widget.ratings.empty
    for _ in range(2):
        assert "model" not in widget.page.value
        for scale in widget.scales.values():
            scale.value = float("&lt;cat&gt;" in widget.page.value)
        widget.next.click()
    assert widget.ratings.set_index("method")["correctness"].to_dict() == {"modelcat": 1, "modeldog": 0}
    assert "modelcat" in widget.page.value and html_text(0.5) in widget.page.value


def test_nothing_to_rate_is_refused():
    with pytest.raises(MemlibError, match="at least one row"):
        RatingWidget(pd.DataFrame())

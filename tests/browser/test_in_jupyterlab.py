import json

from fakes import notebook_of
from playwright.sync_api import expect

from memlib.paths import NOTEBOOKS

TIME_TRAVEL = """
from memlib import MemoryBank, Turn
from memlib.datasets.simulated import START
from memlib.lessons.memorybank import TimeTravel

bank = MemoryBank()
bank.observe([Turn("1", "Jun", "I keep bees.", START)])
TimeTravel(bank, START, days=3)
"""


PREFERENCES = """
from datetime import date

from memlib import PrefLSTM
from memlib.evaluation.scores import CHOICE
from memlib.chat import Chat
from memlib.lessons.preflstm import FilterWidget
from memlib.lessons.preflstm import GateWidget, SlotsWidget
from memlib.methods.preflstm import ADVICE, GatedVector
from memlib.models.reader import Reader

memory = PrefLSTM()
chat = Chat(memory, Reader(memory.model, ADVICE))
display(FilterWidget(memory.filter, "Hello."), GateWidget(GatedVector(8), memory.encoder, ["I love tea."]))
SlotsWidget(chat, Reader(memory.model, CHOICE), ["jazz", "techno"], date(2024, 5, 2))
"""
STORES = """
from datetime import datetime

from memlib import SaliMory, Turn
from memlib.lessons.salimory import StoresWidget

said = {1: "I live in Porto.", 5: "I moved to Graz."}
StoresWidget(SaliMory(), [Turn(text, "Ana", text, datetime(2024, month, 2)) for month, text in said.items()])
"""
FORUM = """
from memlib.datasets.engagements.forum import simulate_forum
from memlib.lessons.prime import DriftWidget, RankingWidget
from memlib.methods.prime import Knowledge, Ranker
from memlib.methods.prime.episodic import episodes_of

ranker = Ranker.load()
display(DriftWidget(ranker.encoder))
RankingWidget(ranker, simulate_forum(2), lambda one: Knowledge(episodes_of(one.history), profile=(f"Is {one.id}.",)))
"""
TOGETHER = """
from datetime import datetime
from pathlib import Path

from memlib import Hybrid, Turn
from memlib.datasets import Conversation, Question
from memlib.lessons.together import Arena, ArenaWidget
from memlib.lessons.studies import Contest
from memlib.lessons import Lesson
from memlib.lessons.together import OwnChats
from memlib.lessons.together import SignalWidget

now, memory = datetime(2024, 5, 2), Hybrid()
turns = (Turn("t", "Ana", "My cat is called Pepper.", now),)
asked = Question("q", "What is my cat called?", now, "fact", "Pepper", ("t",))
memory.observe(turns)
arena = Arena(Contest(Lesson("51")), Conversation("ana", turns, (asked,)))
display(SignalWidget(memory, asked.text, now), ArenaWidget(arena, ["hybrid", "none"]))
OwnChats(Path("private/chats.db"), "unused")
"""
INSPECTORS = """
import pandas as pd

from memlib.datasets.simulated import simulate
from memlib.lessons.chat import RecallProbe, UserBrowser
from memlib.lessons.salimory import CreditWidget
from memlib.lessons.salimory import FaultWidget
from memlib.lessons.memorybank import COLUMNS, RatingWidget
from memlib.methods.baselines import Dense
from memlib.methods.salimory.episodes import episode_for, scripted_rollout
from memlib.models.language import LanguageModel
from memlib.models.reader import Reader
from memlib.models.loading import READER_MODEL

[user], dense = simulate(1), Dense()
dense.observe(user.turns)
episodes = [episode_for(user, user.asking(kind).questions[0], dense.encoder) for kind in ("update", "never_said")]
shown = {
    "browser": UserBrowser([user]),
    "probe": RecallProbe({"dense": dense}, user.questions[0].time, "Where do I live?"),
    "rating": RatingWidget(pd.DataFrame([dict.fromkeys(COLUMNS, "mine")])),
    "faults": FaultWidget([scripted_rollout(one, dense.encoder) for one in episodes]),
    "credit": CreditWidget(episodes[0], Reader(LanguageModel(READER_MODEL)), dense.encoder),
}
display(*(widget.add_class(name) for name, widget in shown.items()))
"""


def test_chat_in_the_first_lesson(run_in_lab):
    page = run_in_lab(NOTEBOOKS / "00_start_here.ipynb")
    box = page.get_by_placeholder("Type a message")
    transcript, recalled, prompt = (page.locator(f".memlib-{name}") for name in ("transcript", "recalled", "prompt"))

    page.get_by_label("Memory on").uncheck()
    box.fill("Hello <b>$x$</b>")
    page.get_by_role("button", name="Send").click()
    expect(box).to_have_value("")
    expect(transcript).to_contain_text("Hello <b>$x$</b>")
    expect(recalled).to_contain_text("Nothing")

    page.get_by_label("Memory on").check()
    box.fill("I keep bees. The queen is called Margot.")
    page.get_by_role("button", name="Send").click()
    expect(box).to_have_value("")

    page.get_by_label("Date", exact=True).fill("2024-05-20")
    box.press_sequentially("What is my queen bee called?")
    box.press("Enter")
    expect(box).to_have_value("")
    expect(recalled).to_contain_text("[10 May 2024] user: I keep bees.")
    expect(prompt).to_contain_text("Today is 20 May 2024")
    assert "Margot" in transcript.inner_text().split("What is my queen bee called?")[1]

    box.fill("What is my dog called?")
    box.press("Enter")
    expect(box).to_have_value("")
    assert "Biscuit" in transcript.inner_text().split("What is my dog called?")[1]
    assert page.locator("[data-mime-type='application/vnd.jupyter.stderr'], .jp-RenderedError").count() == 0
    transcript.scroll_into_view_if_needed()


def test_time_travel(run_in_lab, tmp_path):
    page = run_in_lab(notebook_of(TIME_TRAVEL, tmp_path))

    page.locator(".widget-play button").first.click()
    expect(page.get_by_text("Strength 1, retention 0.02.")).to_be_visible()
    page.get_by_role("button", name="Recall it today").click()
    expect(page.get_by_text("Strength 2, retention 1.00.")).to_be_visible()


def test_the_preference_widgets(run_in_lab, tmp_path):
    page = run_in_lab(notebook_of(PREFERENCES, tmp_path))
    sentence, box = page.get_by_placeholder("Type a sentence"), page.get_by_placeholder("Type a message")

    sentence.fill("I can't stand olives.")
    sentence.press("Enter")
    expect(page.get_by_text("dislikes olives")).to_be_visible()

    page.locator(".widget-textarea textarea").fill(" ")
    page.get_by_role("button", name="Write").click()
    expect(page.get_by_text("Give 1 to 12 preferences")).to_be_visible()

    for message, slots in {"I love jazz.": "likes jazz", "Actually, I hate jazz now.": "dislikes jazz"}.items():
        box.fill(message)
        page.get_by_role("button", name="Send").click()
        expect(page.locator(".memlib-status").last).to_have_text(f"Open slots: {slots}")
    box.fill("Jazz or techno?")
    page.get_by_role("button", name="Send").click()
    expect(page.locator(".memlib-transcript")).to_contain_text("I suggest techno")
    expect(page.locator(".memlib-prompt")).to_contain_text("[18 soft tokens]")
    page.locator(".widget-image").last.scroll_into_view_if_needed()


def test_the_forum_widgets(run_in_lab, tmp_path):
    page = run_in_lab(notebook_of(FORUM, tmp_path))
    told, drift = page.locator(".memlib-told"), page.locator(".widget-image").first
    expect(told).to_contain_text("Thinking: the post is about")

    page.get_by_label("Memory of").select_option(label="test-1")
    page.get_by_label("Profile").check()
    expect(told).to_contain_text("Is test-1.")
    page.get_by_label("Profile").uncheck()
    page.get_by_label("Episodes").last.select_option(label="off")
    expect(told).to_contain_text("No history.")

    before = drift.get_attribute("src")
    page.locator(".noUi-handle").first.press("ArrowRight")
    expect(drift).not_to_have_attribute("src", before)
    told.scroll_into_view_if_needed()


def test_the_stores_widget(run_in_lab, tmp_path):
    page = run_in_lab(notebook_of(STORES, tmp_path))
    stores, say, ask = page.locator(".memlib-stores"), *map(page.get_by_placeholder, ("Say something", "Ask something"))
    expect(stores).to_contain_text("I live in Porto")

    page.get_by_role("button", name="Next turn").click()
    expect(stores).to_contain_text("I live in Porto (retired)")
    say.fill("I absolutely love jazz.")
    say.press("Enter")
    expect(stores).to_contain_text("I like jazz")
    ask.fill("Which city do I live in?")
    ask.press("Enter")
    expect(page.locator(".memlib-profile")).to_contain_text("Ana: I moved to Graz")

    page.locator(".noUi-handle").press("ArrowLeft")
    expect(stores).not_to_contain_text("jazz")


def test_the_signals_the_arena_and_an_upload(run_in_lab, tmp_path):
    page = run_in_lab(notebook_of(TOGETHER, tmp_path))
    expect(page.locator(".memlib-own")).to_contain_text("Nothing is imported yet.")
    signals = page.locator(".widget-image").first
    before = signals.get_attribute("src")
    page.get_by_label("keywords", exact=True).uncheck()
    expect(signals).not_to_have_attribute("src", before)
    page.get_by_role("button", name="Ask both").click()
    expect(page.locator(".memlib-arena")).to_contain_text("Wrong: never stored")

    (tmp_path / "mine.csv").write_text("speaker,text,time\nAna,My locker word is <b>quince</b>,2024-05-02\n")
    with page.expect_file_chooser() as choosing:
        page.locator(".widget-upload").click()
    choosing.value.set_files(tmp_path / "mine.csv")
    expect(page.locator(".memlib-report")).to_contain_text("Imported 1 turns")
    page.get_by_role("button", name="Search", exact=True).click()
    page.get_by_placeholder("Search your chats").fill("locker")
    page.get_by_placeholder("Search your chats").press("Enter")
    expect(page.locator(".memlib-own")).to_contain_text("Ana: My locker word is <b>quince</b>")
    page.locator(".memlib-own").scroll_into_view_if_needed()


def test_the_inspectors(run_in_lab, tmp_path):
    page = run_in_lab(notebook_of(INSPECTORS, tmp_path))
    browser, probe, rating, faults = (page.locator(f".{name}") for name in ("browser", "probe", "rating", "faults"))
    first_session = browser.locator("table").inner_text()
    browser.locator(".noUi-handle").press("ArrowRight")
    expect(browser.locator("table")).not_to_have_text(first_session, use_inner_text=True)
    probe.locator(".noUi-handle").press("ArrowRight")
    expect(probe.get_by_text("dense", exact=True)).to_have_count(4)

    for scale in rating.locator(".widget-toggle-buttons").all():
        scale.get_by_role("button").last.click()
    rating.get_by_role("button", name="Next").click()
    expect(rating).to_contain_text("Your scores")

    faults.get_by_label("Question").select_option(index=1)
    expect(faults).to_contain_text("it was never said")
    before = page.locator(".credit img").get_attribute("src")
    page.get_by_label("Rollout A").select_option(label="drops everything")
    expect(page.locator(".credit img")).not_to_have_attribute("src", before)


def save(page, lab):
    with page.expect_response(lambda response: response.request.method == "PUT" and "contents/a.ipynb" in response.url):
        page.keyboard.press("Control+s")
    return (lab[0] / "a.ipynb").read_text()


def test_a_notebook_saved_with_widget_state_holds_nothing_private(run_in_lab, lab, tmp_path):
    code = "from memlib.lessons.together import OwnChats\nOwnChats('private/chats.db', 'unused')"
    page = run_in_lab(notebook_of(code, tmp_path))
    (tmp_path / "mine.csv").write_text("speaker,text,time\nAna,My locker word is quince,2024-05-02\n")
    for report in ("Imported 1 turns", "already stored"):
        with page.expect_file_chooser() as choosing:
            page.locator(".widget-upload").click()
        choosing.value.set_files(tmp_path / "mine.csv")
        expect(page.locator(".memlib-report")).to_contain_text(report)
    page.get_by_role("button", name="Search", exact=True).click()
    page.get_by_placeholder("Search your chats").fill("locker")
    page.get_by_placeholder("Search your chats").press("Enter")
    expect(page.locator(".memlib-own")).to_contain_text("quince")

    saved = save(page, lab)
    assert "OwnChats()" in saved and "quince" not in saved


def test_other_widgets_are_still_saved(run_in_lab, lab, tmp_path):
    page = run_in_lab(notebook_of("import ipywidgets\nipywidgets.HTML('quince')", tmp_path))
    expect(page.locator(".widget-html")).to_contain_text("quince")
    assert json.loads(save(page, lab))["metadata"]["widgets"]

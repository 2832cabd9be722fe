"""How long a reader waits: at a slider, at the terminal, and for each lesson."""

from pathlib import Path
from tempfile import TemporaryDirectory

from timing import NOW, USER, USERS, measured, seconds

from memlib import MemoryBank, SaliMory
from memlib.datasets.chats import export_lines
from memlib.datasets.simulated import START, simulate
from memlib.lessons.chat import RecallProbe, UserBrowser
from memlib.lessons.memorybank import TimeTravel
from memlib.lessons.prime import DriftWidget
from memlib.lessons.runner import find_lessons
from memlib.lessons.salimory import StoresWidget
from memlib.methods.memorybank import replay
from memlib.models.encoder import Encoder
from memlib.store import Store


def sliders():
    def moving(slider, values):
        return seconds(lambda value: slider.set_trait("value", value), values)

    for days in (60, 365):
        bank = MemoryBank()
        replay(bank, simulate(1, "dev", seed=7, days=days)[0].turns)
        yield f"Slider: time travel over {days} days", moving(TimeTravel(bank, START, days).day, range(days - 8, days))
    yield "Slider: drift", moving(DriftWidget(Encoder(remember=True)).drift, [0.03, 0.1, 0.3])
    yield "Slider: a user's sessions", moving(UserBrowser(USERS).session, [2, 3, 4])
    yield "Slider: entries to recall", moving(RecallProbe({"bank": bank}, NOW, "Where do I live?").k, [4, 5, 6])
    stores = StoresWidget(SaliMory(), USER.turns)
    for _ in range(3):
        stores.advance()
    yield "Slider: SaliMory's turns", moving(stores.slider, [3, 2, 1])


def commands():
    yield "memlib --help", measured("--help").seconds
    for count in (600, 6000):
        with TemporaryDirectory() as folder:
            original, file, store = Store(), Path(folder, "turns.jsonl"), ("--store", f"{folder}/chats.db")
            original.add_turns([turn for user in USERS for turn in user.turns][:count])
            file.write_text("\n".join(export_lines(original)))
            yield f"memlib import, {count} turns", measured("import", file, *store).seconds
            yield f"memlib export, {count} turns", measured("export", *store).seconds
            for which in ("first", "next"):
                yield f"memlib recall, {count} turns, {which} time", measured("recall", "My city?", *store).seconds


def lessons():
    for lesson in find_lessons([]):
        run = measured("run", lesson)
        yield f"Lesson {lesson.stem}", run.seconds, None, f"{run.megabytes / 1000:.1f} GB"
    yield "memlib figures", measured("figures").seconds

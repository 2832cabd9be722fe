"""Stand-ins that several test files share."""

from datetime import datetime, timedelta
from functools import cache
from pathlib import Path

import nbformat

from memlib import Turn
from memlib.methods.preflstm import PreferenceFilter
from memlib.models.language import LanguageModel, Reply

FIXTURES = Path(__file__).parent / "fixtures"
FAULTS = FIXTURES / "faults"
DAY_ONE = datetime(2024, 5, 2, 9)


def day(number):
    return DAY_ONE + timedelta(days=number - 1)


def said(id, text, on=1, speaker="user", **more):
    return Turn(id, speaker, text, day(on), **more)


@cache
def shipped_filter():
    return PreferenceFilter.load(remember=True)


class ScriptedModel(LanguageModel):
    """A real tokenizer, with replies from a function of the prompt. By default it repeats the prompt's text."""

    def __init__(self, name, script=lambda prompt: prompt.text, finished=True):
        super().__init__(name)
        self.script, self.finished, self.prompts = script, finished, []

    def generate(self, prompts, max_tokens=64, **decoding):
        self.prompts += prompts
        return [Reply(self.script(prompt), self.finished, 0.0) for prompt in prompts]


class ScriptedPolicy:
    """Keeps every turn whole as a fact, adds it and uses it, except where a step's function says otherwise."""

    name = "scripted"

    def __init__(self, **steps):
        self.steps, self.asked = {"note": lambda said: f"fact: {said.text}"} | steps, []

    def decide(self, role_prompts):
        self.asked += role_prompts
        return [
            self.steps[role_prompt.step](*role_prompt.about)
            if role_prompt.step in self.steps
            else role_prompt.options[0]
            for role_prompt in role_prompts
        ]

    def chances(self, decisions):
        return [0.0] * len(decisions)

    def clear(self):
        self.asked = []


def notebook_of(code, folder):
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    nbformat.write(
        nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)], metadata=kernel), folder / "a.ipynb"
    )
    return folder / "a.ipynb"

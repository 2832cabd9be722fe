"""Stand-ins that several test files share."""

from datetime import datetime, timedelta
from functools import cache

from memlib import Turn
from memlib.methods.preflstm import PreferenceFilter
from memlib.models.language import LanguageModel
from memlib.models.replies import Reply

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

"""What the ranking model is told about a person, and in what words."""

from dataclasses import dataclass, replace

from memlib.memory import one_line
from memlib.methods.prime.episodic import Episode
from memlib.models.replies import Prompt

SYSTEM = "Predict what this person likes."
QUESTION, ANSWERS = " Like?", (" No", " Yes")
SUMMARY, THINKING, STEP_BY_STEP = "In short,", "Thinking:", "Let's think step by step. First,"
LONGEST_TEXT = 400  # characters of a post or a reply


def cut(text: str) -> str:
    """On one line, so that a text cannot pose as a verdict of its own."""
    line = one_line(text)
    return line if len(line) <= LONGEST_TEXT else f"{line[:LONGEST_TEXT]}…"


def candidate(reply: str) -> str:
    """The model's next word after this, yes or no, is the reply's score."""
    return cut(reply) + QUESTION


@dataclass(frozen=True)
class Briefing:
    profile: tuple[str, ...] = ()
    episodes: tuple[Episode, ...] = ()
    post: str = ""
    thought: str = ""

    @property
    def memory(self) -> str:
        past = [
            f"{cut(one.post)} > " * bool(one.post) + candidate(one.reply) + ANSWERS[one.liked] for one in self.episodes
        ]
        return "\n".join([*map(cut, self.profile), *past]) or "No history."

    @property
    def task(self) -> str:
        return f"New post: {cut(self.post)}\n" if self.post else "New list.\n"

    def prompt(self, opening: str = "", adapter: str | None = None) -> Prompt:
        """The memory is the message. The task, the thought and the verdicts all belong to the reply."""
        return Prompt(self.memory, SYSTEM, opening, adapter)

    @property
    def lead_in(self) -> str:
        """All of the reply that comes before a candidate."""
        return self.task + f"{self.thought}\n" * bool(self.thought)

    def with_thought(self, thought: str) -> Briefing:
        return replace(self, thought=thought)

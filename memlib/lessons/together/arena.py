"""One question put to two methods, and for a wrong answer the stage that lost the evidence."""

from collections.abc import Sequence
from dataclasses import replace

import ipywidgets as widgets
import pandas as pd

from memlib.datasets.records import Conversation, Question
from memlib.evaluation.harness import Trial, ask
from memlib.lessons import markup
from memlib.lessons.panel import Panel
from memlib.lessons.together.contest import Contest
from memlib.memory import Memory

REASONS = {
    "never stored": "No entry was made from the evidence, so no search could find it.",
    "retired or forgotten": "The evidence was stored, and then faded or was retired.",
    "not retrieved": "The memory holds the evidence, but it did not reach the prompt.",
    "misread": "The evidence was in the prompt. The reader missed it, or preferred something beside it.",
}
INVENTED = "It was never said, and the reader answered all the same."


class Arena:
    """Each method reads the history once, when it is first asked."""

    def __init__(self, contest: Contest, conversation: Conversation) -> None:
        self.contest, self.conversation = contest, conversation
        self._memories: dict[str, Memory] = {}

    def duel(self, question: Question, *methods: str) -> pd.DataFrame:
        """A column for each method."""
        return pd.DataFrame({method: self._explain(self._ask(method, question), method) for method in methods})

    def _ask(self, method: str, question: Question) -> Trial:
        if method not in self._memories:
            self._memories[method] = self.contest.build(method, self.conversation)
        return ask(self._memories[method], replace(self.conversation, questions=(question,)))[0]

    def _explain(self, trial: Trial, method: str) -> dict[str, str]:
        row, question = self.contest.grade([trial], method).iloc[0], trial.question
        if pd.isna(row["correct"]):
            verdict = "Not scored: the truth is not known."
        elif row["correct"]:
            verdict = "Right."
        elif question.answer is None:
            verdict = f"Wrong. {INVENTED}"
        else:
            verdict = f"Wrong: {row['failure']}. {REASONS[row['failure']]}" if row["failure"] else "Wrong."
        marked = [
            "★ " * (not set(entry.sources).isdisjoint(question.evidence)) + entry.line for entry in trial.recall.entries
        ]
        if not trial.recall.context and trial.recall.soft_prompt is None:
            marked = [f"(not in the prompt) {line}" for line in marked]
        ranked = {f"Recalled {place}": line for place, line in enumerate([*marked, "", "", ""][:3], start=1)}
        return {"Answer": row["answer"], "Verdict": verdict, "Prompt tokens": str(row["tokens"])} | ranked


class ArenaWidget(Panel):
    def __init__(self, arena: Arena, methods: Sequence[str]) -> None:
        self._arena, self.result = arena, widgets.HTML().add_class("memlib-arena")
        questions, wide = [(one.text, one) for one in arena.conversation.questions], {"width": "600px"}
        self.question = widgets.Dropdown(options=questions, description="Question", layout=wide)
        self.own = widgets.Text(placeholder="or type your own", description=" ", layout=wide)
        self.left = widgets.Dropdown(options=methods, value=methods[0], description="Method")
        self.right = widgets.Dropdown(options=methods, value=methods[1], description="Against")
        self.go = widgets.Button(description="Ask both", button_style="primary")
        self.on([self.go], self.show, "Thinking… Summaries take a minute the first time.")
        super().__init__(
            [self.question, self.own, widgets.HBox([self.left, self.right, self.go]), self.status, self.result]
        )

    def show(self) -> None:
        question = self.question.value
        if self.own.value.strip():
            question = Question("own", self.own.value, question.time, "own", "")
        self.result.value = ""
        table = self._arena.duel(question, self.left.value, self.right.value)
        said = [turn.line for turn in self._arena.conversation.turns if turn.id in question.evidence]
        truth = [f"The truth: {question.answer or 'it was never said'}"] * (question.answer != "")
        heading = markup.text("\n".join([*truth, *(f"★ {line}" for line in said)]))
        self.result.value = heading + markup.table(["", *table], table.reset_index().to_numpy().tolist())

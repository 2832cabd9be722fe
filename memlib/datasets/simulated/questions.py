"""Step 4: ask about a life. Answers come from the events, never from the sentences."""

from dataclasses import replace
from datetime import timedelta
from random import Random

from memlib.datasets.records import Question
from memlib.datasets.simulated.phrases import fill, topics
from memlib.datasets.simulated.records import START, Event, Life
from memlib.memory import spell_date

CATEGORIES = ("fact", "update", "date", "two_hop", "never_said", "preference")
CHOICES = (
    "Which would I enjoy more, {} or {}?",
    "Which suits my taste better, {} or {}?",
    "Knowing me, would you suggest {} or {}?",
)


def ask_about(event: Event, life: Life) -> Question:
    """The question that this event answers, without an id."""
    topic, value = topics()[event.topic or ""], event.value or ""
    question = Question("", "", life.end, event.asked or "", value, (life.turn_id(event),))
    if event.asked == "preference":
        options = life.choices[topic.name]
        text = Random(f"{life.pair}/{topic.name}").choice(CHOICES).format(*options)
        answer = value if event.polarity == 1 else options[1 - options.index(value)]
        return replace(question, text=text, answer=answer, options=options)
    text = life.random(f"ask/{topic.name}").choice(topic.questions)
    if event.asked == "date":
        began = START + timedelta(days=event.day - event.days_ago)
        return replace(question, text=fill(text, value), answer=spell_date(began))
    if event.asked == "two_hop" and event.earlier:
        text = text.format(who=topics()[event.earlier.topic or ""].subject)
        question = replace(question, evidence=(life.turn_id(event.earlier), *question.evidence))
    return replace(question, text=text, rivals=topic.rivals(value))


def ask_questions(life: Life) -> tuple[Question, ...]:
    """Ask the same life that was worded: adding distractors renumbers the turns."""
    # By topic, so that two mirrored users get their choices in the same order.
    asked = sorted((event for event in life.events if event.asked), key=lambda event: event.topic or "")
    questions = [ask_about(event, life) for event in asked]
    for name in life.unsaid:
        text = life.random(f"ask/{name}").choice(topics()[name].questions)
        questions.append(Question("", text, life.end, "never_said", None, rivals=topics()[name].values))
    questions.sort(key=lambda question: CATEGORIES.index(question.category))
    return tuple(replace(question, id=f"{life.user}:q{number:02}") for number, question in enumerate(questions))

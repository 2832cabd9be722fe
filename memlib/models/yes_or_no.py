"""A model's verdict as a probability. Nothing is parsed, so nothing can be misparsed."""

from scipy.special import softmax

from memlib.models.language import LanguageModel


def chance_of_yes(model: LanguageModel, question: str) -> float:
    return float(softmax(model.score(question, ["yes", "Yes", "no", "No"]))[:2].sum())

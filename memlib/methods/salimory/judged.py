"""A reward from a judge model, for conversations whose truth nobody knows. Check the judge before you train on it."""

from memlib.methods.salimory.episodes import Episode
from memlib.methods.salimory.grammar import Decision
from memlib.methods.salimory.rewards import COSTS
from memlib.models.language import LanguageModel
from memlib.models.yes_or_no import chance_of_yes

ABOUT_SELF = 'Someone said: "{0.text}"\nDoes this state a real fact, taste or problem of the speaker?'
FAITHFUL = 'Someone said: "{0.text}"\nIs this a correct and complete note about the speaker: "{line}"?'
SAME_SUBJECT = 'Note 1: "{0.sentence}"\nNote 2: "{1.sentence}"\nAre the two notes about the same subject?'
OUTDATES = 'Earlier: "{0.sentence}"\nLater: "{1.sentence}"\nDoes the later note contradict the earlier one?'
HELPS = 'Note: "{1.sentence}"\nQuestion: "{0}"\nDoes the note help to answer the question?'


def judge_reward(decision: Decision, episode: Episode, judge: LanguageModel) -> float:
    """As `truth_reward`, with the judge's probability that the line is right in place of the truth."""
    ask = decision.ask

    def yes(template: str) -> float:
        return chance_of_yes(judge, template.format(*ask.about, line=decision.line) + " Answer yes or no.")

    if ask.step == "note":
        return yes(FAITHFUL)
    if ask.step == "link":
        same, outdates = yes(SAME_SUBJECT), yes(OUTDATES)
        chances = [1 - same, same * (1 - outdates), same * outdates]
    else:
        chances = [chance := yes(ABOUT_SELF if ask.step == "keep" else HELPS), 1 - chance]
    return 1 - COSTS[decision.line] * (1 - chances[ask.options.index(decision.line)])

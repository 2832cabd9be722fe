import numpy as np
import pytest
from fakes import shipped_filter

from memlib import MemlibError
from memlib.datasets.preferences import casual_turns, templated_turns
from memlib.methods.preflstm import GatedVector, PreferenceFilter
from memlib.methods.preflstm.filter import train_head, tune_filter
from memlib.models.loading import ENCODERS, save_weights


def accuracy(filter, turns, **more):
    return np.mean((filter.probability([one.text for one in turns], **more) >= 0.5) == [one.label for one in turns])


def test_the_shipped_filter_sorts_casual_turns():
    assert accuracy(shipped_filter(), casual_turns("dev")) > 0.93


def test_it_tags_each_thing_with_its_direction():
    [verdict] = shipped_filter().read(["I love green tea, but I can't stand olives."])
    assert verdict.things == (("green tea", 1), ("olives", -1))


def test_a_preference_at_the_end_of_a_long_text_is_found():
    log = " ".join(f"Worker {number} finished its job." for number in range(200))
    plain, ending = shipped_filter().read([log, f"{log} By the way, I really love jazz."])
    assert plain.probability < 0.5 < ending.probability and ("jazz", 1) in ending.things


def test_one_preference_among_several_sentences_is_found_with_its_last_sign():
    text = "The train was late again. I used to love jazz. These days I hate jazz. Anyway, what is 12 times 7?"
    [verdict] = shipped_filter().read([text])
    assert verdict.probability > 0.5 and dict(verdict.things)["jazz"] == -1


def test_odd_texts_get_a_probability_and_keep_their_order():
    probabilities = shipped_filter().probability(["", "I love jazz.", " \n", "</s><mask>", "👍", "I love jazz."])
    assert ((probabilities >= 0) & (probabilities <= 1)).all()
    assert probabilities[0] < 0.5 < probabilities[1] == probabilities[5]
    assert shipped_filter().probability([]).shape == (0,)


@pytest.mark.parametrize("texts", ["I love jazz.", [None]])
def test_what_is_not_a_list_of_texts_is_refused(texts):
    with pytest.raises(MemlibError, match="list of texts"):
        shipped_filter().probability(texts)


def test_a_file_that_holds_no_filter_is_named(tmp_path):
    (tmp_path / "junk").write_text("junk")
    for path in (tmp_path / "absent", tmp_path / "junk", save_weights(GatedVector(8), tmp_path / "memory")):
        with pytest.raises(MemlibError, match=path.name):
            PreferenceFilter.load(path)


def test_the_papers_head_learns_its_templates_from_pairs(tmp_path):
    turns = templated_turns(500)
    train_head(ENCODERS["en"], turns[:400], tmp_path / "head", paired=True)
    assert accuracy(PreferenceFilter.load(tmp_path / "head"), turns[400:], before=[t.before for t in turns[400:]]) > 0.9


def test_tuning_learns_labels_and_tags_and_repeats_exactly(tmp_path):
    for name in "ab":
        tune_filter(ENCODERS["en"], templated_turns(640), tmp_path / name, learning_rate=4e-3)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    tuned = PreferenceFilter.load(tmp_path / "a")
    assert accuracy(tuned, templated_turns(100, seed=1)) > 0.9
    assert tuned.read(["I really love jazz."])[0].things[0][0] == "jazz"

import json
import os
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from memlib import MemlibError
from memlib.datasets import engagements
from memlib.datasets.engagements import load_cmv_pairs, load_movielens
from memlib.datasets.engagements.forum import simulate_forum, wordings_of
from memlib.datasets.engagements.own import load_engagements
from memlib.datasets.simulated.life import bank

needs_public_data = pytest.mark.skipif("MEMLIB_DATA" not in os.environ, reason="MEMLIB_DATA is not set")


@pytest.fixture(scope="module")
def posts():
    return [new for poster in simulate_forum(400, "dev", history=1, later=5) for new in poster.later]


def hit_rate(posts, score):
    return np.mean([new.liked[np.argmax(score(new))] for new in posts])


def test_ten_replies_and_one_winner_in_any_place(posts):
    assert all(len(set(new.replies)) == 10 and sum(new.liked) == 1 for new in posts)
    assert np.mean([new.liked for new in posts], axis=0) == pytest.approx(0.1, abs=0.025)


def test_length_and_wording_do_not_give_the_winner_away(posts):
    assert hit_rate(posts, lambda new: [len(reply) for reply in new.replies]) == pytest.approx(0.1, abs=0.025)
    assert hit_rate(posts, lambda new: [-len(reply) for reply in new.replies]) == pytest.approx(0.1, abs=0.025)

    def overlap(new):
        return [len(set(reply.lower().split()) & set(new.post.lower().split())) for reply in new.replies]

    assert hit_rate(posts, overlap) == pytest.approx(0.1, abs=0.025)


def test_popularity_helps_and_knowing_the_poster_helps_more(posts):
    assert 0.13 < hit_rate(posts, lambda new: new.popularity) < 0.25 < 0.6 < hit_rate(posts, lambda new: new.appeal)


def test_a_poster_is_the_same_however_many_are_made():
    [alone], [first, second] = simulate_forum(1), simulate_forum(2)
    assert (alone.history, alone.later) == (first.history, first.later) != (second.history, second.later)
    assert alone.history[-1].time < alone.later[0].time
    assert simulate_forum(1, "dev")[0].history != alone.history != simulate_forum(1, seed=1)[0].history


def test_test_posts_share_no_wording_with_any_history():
    for groups in bank("forum").values():
        phrases = [phrase for group in groups.values() for phrase in group]
        assert len(set(phrases)) == len(phrases)
    [poster] = simulate_forum(1)
    harms = [phrase for group in bank("forum")["harms"].values() for phrase in wordings_of(group, "test")]
    assert all(reply.endswith(tuple(harms)) for new in poster.later for reply in new.replies)
    assert not any(reply.endswith(tuple(harms)) for past in poster.history for reply in past.replies)


@pytest.mark.parametrize("drift", [0, 0.2, 1])
def test_drift_is_one_minus_the_weekly_correlation_and_keeps_the_spread(drift):
    beliefs = np.array([poster.beliefs for poster in simulate_forum(150, history=4, later=1, drift=drift)])
    assert np.corrcoef(beliefs[:, -1].ravel(), beliefs[:, -2].ravel())[0, 1] == pytest.approx(1 - drift, abs=0.08)
    assert beliefs[:, -1].std() == pytest.approx(beliefs[:, 0].std(), rel=0.1)


@pytest.mark.parametrize("settings", [{"drift": 1.5}, {"split": "valid"}, {"history": 0}])
def test_bad_forum_settings_are_refused(settings):
    with pytest.raises(MemlibError):
        simulate_forum(1, **settings)


def test_each_reply_needs_a_verdict(posts):
    with pytest.raises(MemlibError, match="verdict"):
        replace(posts[0], liked=(True,))


@pytest.fixture
def films(tmp_path, monkeypatch):
    """Three people rate 150 films, newest first in the file. Film n gets 5 stars if n is even, and film 7 gets 3.5."""
    monkeypatch.setattr(engagements, "TEST_PEOPLE", 1)
    monkeypatch.setattr(engagements, "DEV_PEOPLE", 1)
    stars = {film: 3.5 if film == 7 else 1 if film % 2 else 5 for film in reversed(range(150))}
    ratings = [(user, film, rating, 1000 + film) for user in (1, 2, 3) for film, rating in stars.items()]
    pd.DataFrame(ratings, columns=["userId", "movieId", "rating", "timestamp"]).to_csv(tmp_path / "ratings.csv")
    titles = {"movieId": range(150), "title": [f"Film, No. {film} (1999)" for film in range(150)], "genres": "A|B"}
    pd.DataFrame(titles).to_csv(tmp_path / "movies.csv", index=False)
    return tmp_path


def test_ratings_are_split_by_time_and_people_by_split(films):
    [person], train = load_movielens("test", films), load_movielens("train", films)
    assert person.history[0].replies[0] == "Film, No. 10 (1999) A B." and len(person.history) == 10
    assert person.later[0].replies[0] == "Film, No. 110 (1999) A B." and person.later[0].liked == (True, False) * 20
    assert len({person.id, load_movielens("dev", films)[0].id, *(one.id for one in train)}) == 3
    assert not any("No. 7 " in film for one in train for film in one.history[0].replies)


def test_a_mean_rating_leaves_out_ones_own_and_training_sees_no_test_rating(films):
    [person], train = load_movielens("test", films), load_movielens("train", films)
    assert person.later[0].popularity[0] == pytest.approx((2 * 5 + 5 * 3.0167) / 7, abs=0.001)
    assert np.ptp(train[0].later[0].popularity) == pytest.approx(0)


def test_ratings_of_unlisted_films_are_refused(films):
    (films / "movies.csv").write_text("movieId,title,genres\n1,One,A\n")
    with pytest.raises(MemlibError, match="each rated film once"):
        load_movielens("test", films)


def test_cmv_pairs_mark_the_winner(tmp_path):
    file = tmp_path / "pairs.csv"
    file.write_text('op_title,op_text,comment_0,comment_1,correct\nTea is best,Why,No,"Yes, but",1\n')
    [[new]] = [person.later for person in load_cmv_pairs(file)]
    assert (new.post, new.replies, new.liked) == ("Tea is best", ("No", "Yes, but"), (False, True))
    file.write_text("op_title,comment_0,comment_1,correct\nTea,No,Yes,2\n")
    with pytest.raises(MemlibError, match="0 or 1"):
        load_cmv_pairs(file)


@needs_public_data
def test_the_real_files():
    people, pairs = load_movielens(), [person.later[0] for person in load_cmv_pairs()]
    assert len(people) == 100 and all(one.history[-1].time <= one.later[0].time for one in people)
    assert not {one.id for one in people} & {one.id for one in load_movielens("train")}
    assert len(pairs) == 639
    assert hit_rate(pairs, lambda new: list(map(len, new.replies))) == pytest.approx(0.665, abs=0.005)


def line(day, user="ana", **changes):
    replies = [{"text": "Yes", "liked": True}, {"text": "No", "liked": False}]
    return json.dumps({"user": user, "time": f"2024-05-{day:02}", "post": f"Day {day}", "replies": replies} | changes)


def test_own_engagements_are_split_by_time_however_the_file_was_saved(tmp_path):
    file = tmp_path / "mine.jsonl"
    lines = [line(5), line(1), "", line(2, time="2024-05-02T00:00+02:00"), line(4), line(3), line(5), line(1, user=7)]
    file.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    ana, seven = load_engagements(file)
    assert [past.post for past in ana.history] == ["Day 1", "Day 2", "Day 3", "Day 4"]
    assert [(new.post, new.liked) for new in ana.later] == [("Day 5", (True, False))]
    assert (seven.id, seven.history, len(seven.later)) == ("7", (), 1)


@pytest.mark.parametrize(
    ("change", "place"),
    [({"time": "03/04/2024"}, "time"), ({"replies": []}, "replies"), ({"replies": [{"text": "a"}]}, "replies/0/liked")],
)
def test_a_bad_line_is_named(tmp_path, change, place):
    (tmp_path / "mine.jsonl").write_text(f"{line(1)}\n{line(2, **change)}")
    with pytest.raises(MemlibError, match=f"line 2.*at {place}"):
        load_engagements(tmp_path / "mine.jsonl")


@pytest.mark.parametrize("spelling", ["ANA", "ana.", "ａｎａ"])
def test_a_user_spelled_two_ways_is_refused(tmp_path, spelling):
    (tmp_path / "mine.jsonl").write_text(f"{line(1)}\n{line(2, user=spelling)}")
    with pytest.raises(MemlibError, match="one user"):
        load_engagements(tmp_path / "mine.jsonl")

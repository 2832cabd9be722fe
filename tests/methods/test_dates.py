from datetime import date

import pytest

from memlib.methods.memorybank import named_days

TODAY = date(2023, 5, 7)


@pytest.mark.parametrize(
    "query",
    [
        "What did I say on May 4th?",
        "on 4 May, 2023",
        "the 4th of may",
        "MAY THE 4TH",
        "2023-05-04",
        "我5月4号说了什么",
        "2023年5月4日",
    ],
)
def test_spellings_of_one_day(query):
    assert named_days(query, TODAY) == {date(2023, 5, 4)}


@pytest.mark.parametrize(
    ("query", "expected"),
    [("May 7", TODAY), ("May 8", date(2022, 5, 8)), ("Sept. 3, 2019", date(2019, 9, 3)), ("29 Feb", date(2020, 2, 29))],
)
def test_a_day_without_a_year_is_its_latest_occurrence(query, expected):
    assert named_days(query, TODAY) == {expected}


def test_several_days():
    assert named_days("Was it April 30 or 2 May?", TODAY) == {date(2023, 4, 30), date(2023, 5, 2)}


@pytest.mark.parametrize(
    "query", ["May I ask?", "in May 2023", "03/04", "30 February", "29 Feb 2023", "13月5日", "4 mayors"]
)
def test_what_names_no_single_real_day(query):
    assert named_days(query, TODAY) == set()

"""Real Change My View threads (Tan et al. 2016), each with a winning and a losing reply. No poster has a history."""

from datetime import datetime
from pathlib import Path

from memlib.datasets.engagements.records import Engagement, Person
from memlib.datasets.public import fetch, read_table
from memlib.errors import MemlibError

COLUMNS = {"op_title": str, "comment_0": str, "comment_1": str, "correct": int}
UNDATED = datetime(2015, 9, 1)


def load_cmv_pairs(path: str | Path | None = None) -> list[Person]:
    """The post is the thread's title."""
    path = path or fetch("cmv_pairs/all_comments.csv")
    table = read_table(path, COLUMNS, "cmv_pairs")
    if table.empty or not table["correct"].isin([0, 1]).all():
        raise MemlibError(f"{path} needs rows in which `correct` is 0 or 1: the number of the comment that won.")
    return [
        Person(f"thread-{row}", (), (Engagement("post", UNDATED, title, (first, second), (not winner, bool(winner))),))
        for row, (title, first, second, winner) in enumerate(table.itertuples(index=False))
    ]

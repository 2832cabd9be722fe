"""Times Hybrid against the floor, and against mem0 if it is installed: pip install -e ".[peer]".

Run it with: python tests/benchmarks/hybrid.py [SIZE ...]
The floor is the same encoder in the same dtype: it embeds in batches to write, and one query and a flat search to read.
"""

import os
import resource
import statistics
import sys
from dataclasses import replace
from datetime import timedelta
from importlib.util import find_spec
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import faiss
import pandas as pd
from timing import seconds

from memlib import Hybrid
from memlib.datasets.benchmarks import talks
from memlib.models.encoder import Encoder
from memlib.models.loading import describe_hardware

SIZES = [int(size) for size in sys.argv[1:]] or [600, 6_000, 60_000, 100_000]
MOST_FOR_PEER = 6_000  # it writes one turn at a time
TALKS = talks()
QUERIES = [question.text for talk in TALKS for question in talk.questions[::10]]


def endless_turns():
    """The talks again and again, in new sessions and with a new word each, so that nothing can be cached."""
    start, number = TALKS[0].turns[0].time, count()
    for round in count():
        for talk in TALKS:
            for turn, n in zip(talk.turns, number, strict=False):
                said, session = start + timedelta(minutes=10 * n), f"{round} {talk.user} {turn.session}"
                yield replace(turn, id=str(n), text=f"{turn.text} #{n}", time=said, session=session)


def medians(items, *works):
    """The works take turns, so that a busy moment slows them alike."""
    timings = [[seconds(work, [item]) for work in works] for item in items]
    return map(statistics.median, zip(*timings, strict=True))


def time_hybrid(memory, encoder, turns, size):
    writing = embedding = 0.0
    while (missing := size - len(memory.history.entries)) > 0:
        batch = list(islice(turns, min(missing, 4096)))
        if embedding < 20:
            embedding += seconds(encoder.encode, [[turn.text for turn in batch]])
            writing += seconds(memory.observe, [batch])
        else:
            memory.observe(batch)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    [adding] = medians(islice(turns, 50), lambda turn: memory.observe([turn]))
    index, now = faiss.IndexFlatIP(encoder.width), memory.history.entries[-1].time
    index.add(memory.history.vectors.all)
    ours, floor = medians(
        QUERIES, lambda query: memory.recall(query, now=now), lambda query: index.search(encoder.encode([query]), 5)
    )
    row = {"write rate / floor": embedding / writing, "add one (ms)": 1000 * adding, "search (ms)": 1000 * ours}
    return row | {"search / floor": ours / floor, "peak GB": peak}


def time_peer(folder, encoder):
    os.environ |= {"MEM0_TELEMETRY": "False", "MEM0_DIR": folder}
    from mem0 import Memory

    settings = {
        "embedder": {"provider": "huggingface", "config": {"model": encoder.name}},
        "vector_store": {
            "provider": "qdrant",
            "config": {"path": f"{folder}/q", "embedding_model_dims": encoder.width},
        },
        # It insists on a client, which infer=False never calls.
        "llm": {"provider": "openai", "config": {"api_key": "none", "openai_base_url": "http://127.0.0.1:9"}},
    }
    memory, turns, index = Memory.from_config(settings), endless_turns(), faiss.IndexFlatIP(encoder.width)
    for size in (size for size in SIZES if size <= MOST_FOR_PEER):
        texts = [turn.text for turn in islice(turns, size - index.ntotal)]
        embedding = seconds(lambda texts: index.add(encoder.encode(texts)), [texts])
        adding = [seconds(lambda text: memory.add(text, user_id="a", infer=False), [text]) for text in texts]
        theirs, floor = medians(
            QUERIES,
            lambda query: memory.search(query, top_k=5, filters={"user_id": "a"}),
            lambda query: index.search(encoder.encode([query]), 5),
        )
        row = {"write rate / floor": embedding / sum(adding), "add one (ms)": 1000 * statistics.median(adding[-50:])}
        yield ("mem0", size), row | {"search (ms)": 1000 * theirs, "search / floor": theirs / floor}


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        encoder, turns = Encoder(), endless_turns()
        encoder.encode(QUERIES)
        memory = Hybrid(Path(folder) / "chats.db", encoder=encoder)
        rows = {("hybrid", size): time_hybrid(memory, encoder, turns, size) for size in SIZES}
        if find_spec("mem0"):
            rows |= dict(time_peer(folder, encoder))
    print(describe_hardware(), pd.DataFrame(rows).T.round(2).to_string(), sep="\n")

"""The records still say what the code does. `make records` runs every lesson, and then this, on their rows."""

import pytest

from memlib.datasets.benchmarks import talks
from memlib.datasets.simulated import simulate
from memlib.evaluation.results import confirm, recorded
from memlib.lessons.runner import find_lessons, rows_beside
from memlib.lessons.studies import Bench, lookups
from memlib.methods.hybrid.signals import learn, shipped
from memlib.models.encoder import Encoder
from memlib.paths import RUNS

# By lesson and table: how far a method's score may differ, on average over a question.
TOLERANCES = {
    ("02", "simulated"): {"recall_at_5": 0.05, "correct": 0.1},
    ("10", "simulated"): {"recall_at_5": 0.15, "correct": 0.3},
    ("10", "locomo"): {"recall_at_5": 0.15, "f1": 0.2},
    ("11", "decay_map"): {"strength": 0.5},
    ("11", "forgetting"): {"kept": 0.05, "recall_at_5": 0.15, "correct": 0.2},
    ("12", "companion_perplexity"): {"nats": 3},
    ("12", "memorybank_probing"): {"retrieved": 0.03},
    ("12", "judge"): {"score": 0.15},
    ("12", "companion"): {"correct": 0.3},
    ("12", "counsel_chat"): {"nats": 5},
    ("20", "preference_filter"): {"probability": 0.02},
    ("21", "preflstm_failure"): {"correct": 0.25},
    ("21", "prefeval"): {"correct": 0.3},
    ("22", "preference_following"): {"correct": 0.15},
    ("22", "preference_stress"): {"correct": 0.2},
    ("22", "preference_replies"): {"follows": 0.2, "injected": 0.1},
    ("22", "prefeval"): {"correct": 0.3},
    ("30", "prime_forum"): {"mrr": 0.15},
    ("30", "prime_drift"): {"mrr": 0.05},
    ("30", "prime_movielens"): {"auc": 0.02},
    ("30", "prime_cmv"): {"hit_at_1": 0.2},
    ("31", "prime_forum"): {"mrr": 0.15},
    ("32", "prime_forum"): {"mrr": 0.2},
    ("40", "salimory"): {"correct": 0.1},
    ("42", "salimory"): {"correct": 0.15, "memory_failure": 0.15},
    ("50", "hybrid_steps"): {"recall_at_5": 0.05},
    ("50", "hybrid_reranking"): {"recall_at_5": 0.15},
    ("50", "hybrid_dates"): {"f1": 0.2},
    ("50", "locomo"): {"recall_at_5": 0.15, "f1": 0.2},
    ("51", "head_to_head"): {"correct": 0.15, "recall_at_5": 0.15},
    ("51", "head_to_head_growth"): {"correct": 0.25},
    ("51", "head_to_head_backbone"): {"correct": 0.3},
}
WITH_PUBLIC_DATA = {"counsel_chat", "locomo", "memorybank_probing", "prefeval", "prime_cmv", "prime_movielens"}


@pytest.mark.parametrize(("number", "table"), TOLERANCES)
def test_rows_scored_now_agree_with_the_records(number, table):
    [lesson] = find_lessons([number])
    folder = rows_beside(RUNS / "quick" / lesson.name)
    if table in WITH_PUBLIC_DATA and not (folder / f"{table}.csv").exists():
        pytest.skip(f"Run: memlib run {number} -p public_data true")
    assert "agree" in confirm(recorded(table, folder), recorded(table), **TOLERANCES[number, table])


def test_hybrids_weights_are_learned_again():
    bench, everyone = Bench(Encoder(remember=True)), talks()
    cases = bench.cases([*everyone, *simulate(8, "dev"), *map(lookups, everyone)])
    assert learn(cases, list(shipped())) == pytest.approx(shipped(), abs=0.15)

"""What the parts of the benchmark share. Its users come from a seed that nothing was tuned on."""

import subprocess
import sys
import time
from collections import namedtuple

from memlib.datasets.simulated import simulate

Run = namedtuple("Run", "seconds megabytes output")
USERS = simulate(40, "dev", seed=7)
USER, NOW = USERS[0], USERS[0].questions[0].time


def seconds(work, items=(None,)):
    started = time.perf_counter()
    for item in items:
        work(item)
    return (time.perf_counter() - started) / len(items)


def measured(*arguments):
    """One memlib command, with the peak memory on Linux of its largest process."""
    # Started from a small process, since a child's peak is never below its parent's size.
    watch = """if True:
        import os, sys, time
        started = time.perf_counter()
        _, status, use = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
        print(time.perf_counter() - started, use.ru_maxrss / 1000, file=sys.stderr)
        sys.exit(bool(status))"""
    command = [sys.executable, "-c", watch, sys.executable, "-m", "memlib", *arguments]
    done = subprocess.run(command, capture_output=True, check=True)
    return Run(*map(float, done.stderr.split()[-2:]), done.stdout)

"""How `run tfidf` grows with ten times the records, sites or labels, on made-up reports.

OMP_NUM_THREADS=1 python benchmarks/growth.py
"""

import dataclasses
import functools

import numpy as np
from timing import in_turns

import rca_fab_bench as rfb
from rca_fab_bench.tasks.task import Task, TestSet

BASE = {"records": 10_000, "sites": 100, "labels": 8}
TESTED, WORDS = 1_000, 30


def made_up(records: int, sites: int, labels: int) -> Task:
    """Words follow Zipf's law, and a tenth of them depend on the label. Sites are unequal."""
    rng = np.random.default_rng(0)
    y = rng.integers(labels, size=records + TESTED)
    words = (rng.zipf(1.2, (len(y), WORDS)) + 97 * y[:, None] * (rng.random((len(y), WORDS)) < 0.1)) % 30_000
    texts = [" ".join(f"{word}w" for word in row) for row in words.tolist()]
    shares = 1 / np.arange(1, sites + 1)
    sizes = 1 + rng.multinomial(records - sites, shares / shares.sum())
    ids = list(map(str, range(TESTED)))
    tests = {"test": TestSet(ids, texts[records:], y[records:], ids)}
    return Task(
        tuple(f"cause{n}" for n in range(labels)), texts[:records], y[:records], tuple(sizes.tolist()), tests
    )


def learn(task: Task) -> None:
    rfb.run("tfidf", dataclasses.replace(task), seeds=1)


if __name__ == "__main__":
    shapes = [BASE, *(BASE | {name: 10 * count} for name, count in BASE.items())]
    sides = {str(shape): functools.partial(learn, made_up(**shape)) for shape in shapes}
    for name, seconds in in_turns(sides, 2)[0].items():
        print(f"{name}: {seconds:.2f} s")

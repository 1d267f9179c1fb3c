"""Time the default `compare`, in CPU seconds of a fresh process on one thread: `python benchmarks/comparison.py ROW`.

`sample` stands beside importing torch. `rail` stands beside the scikit-learn reference, pooled and at each site
alone, on the same split.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SAMPLE = Path(__file__).parents[1] / "examples" / "own_records" / "reports.csv"
REFERENCE = """
import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from rca_fab_bench import load_task

task = load_task("rail")
test = task.tests["test_id"]
texts, asked = np.array(task.texts, object), np.array(test.texts, object)

def right(rows, tested):
    terms = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    model = make_pipeline(terms, LogisticRegression(C=10, max_iter=300)).fit(texts[rows], task.labels[rows])
    return (model.predict(asked[tested]) == test.labels[tested]).sum() / len(asked)

owners, sites = np.repeat(task.site_names, task.sizes), np.array(test.sites)
alone = sum(right(owners == name, sites == name) for name in task.site_names)
print(f"The reference: {right(slice(None), slice(None)):.1%} pooled, {alone:.1%} alone")
"""
ROWS = {"sample": ([str(SAMPLE)], "import torch", 2), "rail": (["--config", "rail"], REFERENCE, 1)}


def cpu_seconds(*arguments: str) -> float:
    before, one_thread = os.times(), os.environ | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, *arguments], env=one_thread, check=True, capture_output=True)
    print(*done.stdout.decode().splitlines()[:1], end="\n" if done.stdout else "")
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", choices=ROWS)
    arguments, other, runs = ROWS[parser.parse_args().row]
    with tempfile.TemporaryDirectory() as out:
        commands = ["-m", "rca_fab_bench", "compare", *arguments, "--out", out], ["-c", other]
        times = [[cpu_seconds(*command) for command in commands] for _ in range(runs)]
    ours, theirs = map(min, zip(*times, strict=True))
    print(f"compare {ours:.1f} s, beside {theirs:.1f} s: {ours / theirs:.2f} times as long")

"""`predict` beside a fitted scikit-learn pipeline on 100,000 of rail's reports, in processor time on one thread.

Run it with OMP_NUM_THREADS=1.
"""

import itertools
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import rca_fab_bench as rfb

REPORTS = 100_000
PEER = """
import pickle, pandas
table, pipeline = pandas.read_csv("new.csv"), pickle.load(open("pipeline.pickle", "rb"))
chances = pipeline.predict_proba(table["text"])
table.assign(prediction=pipeline.classes_[chances.argmax(1)], confidence=chances.max(1).round(4)).to_csv("peer.csv")
"""


def least_seconds(work):
    """The best of three, with the time of child processes."""

    def clock():
        return time.process_time() + sum(os.times()[2:4])

    times = []
    for _ in range(3):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def main():
    train, test = (rfb.load_split("rail", split) for split in ("train", "test_id"))
    texts = list(itertools.islice(itertools.cycle(test.text), REPORTS))
    model = rfb.train(config="rail")
    pipeline = make_pipeline(TfidfVectorizer(ngram_range=(1, 2), min_df=2), LogisticRegression())
    pipeline.fit(train.text, train.label)
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model"))
        Path(folder, "pipeline.pickle").write_bytes(pickle.dumps(pipeline))
        pd.DataFrame({"text": texts}).to_csv(Path(folder, "new.csv"))

        def python(*arguments):
            subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)

        command = "-m rca_fab_bench predict model new.csv --out out.csv --no-explain"
        rows = {
            "texts in memory": (lambda: model.predict_proba(texts), lambda: pipeline.predict_proba(texts)),
            "CSV to CSV, from the shell": (lambda: python(*command.split()), lambda: python("-c", PEER)),
        }
        for name, both in rows.items():
            ours, theirs = map(least_seconds, both)
            print(f"{name}: {ours:.2f} s, scikit-learn {theirs:.2f} s ({theirs / ours:.1f}×)", flush=True)


if __name__ == "__main__":
    main()

"""`predict` beside a fitted scikit-learn pipeline on 100,000 of rail's reports."""

import itertools
import pickle
import tempfile
from pathlib import Path

import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from timing import in_turns, python, show

import rca_fab_bench as rfb

REPORTS = 100_000
PEER = """
import pickle, pandas
table, pipeline = pandas.read_csv("new.csv"), pickle.load(open("pipeline.pickle", "rb"))
chances = pipeline.predict_proba(table["text"])
table.assign(prediction=pipeline.classes_[chances.argmax(1)], confidence=chances.max(1).round(4)).to_csv("peer.csv")
"""


def predict() -> None:
    train, test = (rfb.load_split("rail", split) for split in ("train", "test_id"))
    texts = list(itertools.islice(itertools.cycle(test.text), REPORTS))
    model = rfb.train(config="rail")
    pipeline = make_pipeline(TfidfVectorizer(ngram_range=(1, 2), min_df=2), LogisticRegression())
    pipeline.fit(train.text, train.label)
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model"))
        Path(folder, "pipeline.pickle").write_bytes(pickle.dumps(pipeline))
        pd.DataFrame({"text": texts}).to_csv(Path(folder, "new.csv"))
        command = ["-m", "rca_fab_bench", "predict", "model", "new.csv", "--out", "out.csv", "--no-explain"]
        sides = {
            "predict": lambda: python(*command, cwd=folder),
            "scikit-learn": lambda: python("-c", PEER, cwd=folder),
        }
        show("Predicting from CSV to CSV, from the shell", in_turns(sides, 2)[0])
    sides = {
        "predict": lambda: model.predict_proba(texts),
        "scikit-learn": lambda: pipeline.predict_proba(texts),
    }
    show("Predicting texts in memory", in_turns(sides, 2)[0])

"""The whole default `compare`, each time in a fresh process."""

import tempfile
from pathlib import Path

from timing import in_turns, python, show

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


def beside(records: list[str], name: str, program: str, turns: int) -> None:
    with tempfile.TemporaryDirectory() as out:
        sides = {
            "compare": lambda: python("-m", "rca_fab_bench", "compare", *records, "--out", out),
            name: lambda: python("-c", program),
        }
        seconds, printed = in_turns(sides, turns)
    show(f"Comparing on {Path(records[-1]).name}", seconds)
    print(printed[name], end="")


def sample() -> None:
    beside([str(SAMPLE)], "import torch", "import torch", 3)


def rail() -> None:
    beside(["--config", "rail"], "scikit-learn, only pooled and alone", REFERENCE, 1)

"""Other records of equal count, for a replay to run on."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rca_fab_bench import randomness
from rca_fab_bench.features.hashed import hashed_ngrams
from rca_fab_bench.features.registry import Featurizer
from rca_fab_bench.records.benchmark import load_task
from rca_fab_bench.records.task import Task


def decoy_task(task: Task, keep_last_client: bool = False) -> Task:
    """A benchmark task with other texts and other labels, and the same roster sizes and test sets.

    The rarer a class is in `task`, the commoner it is here, and the commonest is absent, so that class
    proportions differ as well.
    """
    key = randomness.key("decoy", task.sha256)
    texts = load_task(alpha=100, clients=len(task.sizes), seed=key).texts
    classes = len(task.label_names)
    by_count = np.argsort(-np.bincount(task.labels, minlength=classes), kind="stable")
    urn = np.repeat(by_count, np.arange(classes))
    labels = urn[(randomness.uniform(key, len(texts)) * len(urn)).astype(np.int64)]
    end = len(texts) - task.sizes[-1] * keep_last_client
    return dataclasses.replace(
        task, texts=texts[:end] + task.texts[end:], labels=np.concatenate([labels[:end], task.labels[end:]])
    )


def decoy_featurizer(features: Featurizer, decoy: Task, task: Task) -> Featurizer:
    """`features`, except that an encoder is not loaded just to embed decoys."""
    if features.encoder is None:
        return features
    # Texts that the true run embedded keep their vectors. They are in the encoder's cache.
    known = {*task.texts, *(text for test in task.tests.values() for text in test.texts)}
    width = features(task.texts[:1]).shape[1]
    decoys = frozenset(decoy.texts) - known
    return _WithoutDecoys(features.name, features.kind, features.cache, width, features.encoder, decoys)


@dataclass(frozen=True)
class _WithoutDecoys(Featurizer):
    """An encoder that gives decoy texts hashed features of its own width."""

    decoys: frozenset[str] = frozenset()

    def __call__(self, texts: Iterable[str]) -> NDArray[np.float32]:
        texts = list(texts)
        features = hashed_ngrams(texts, self.width)
        if rows := [row for row, text in enumerate(texts) if text not in self.decoys]:
            features[rows] = super().__call__([texts[row] for row in rows])
        return features

"""How a model's answers agree with the labels that a user's file already has, tallied a chunk at a time."""

import functools
import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rca_fab_bench.records.labelled import label_key
from rca_fab_bench.records.stream import Chunk
from rca_fab_bench.results import metrics

MOST_SUSPECTS = 10
_BLANK, _UNKNOWN = -1, -2


@dataclass(frozen=True)
class Suspect:
    """A row whose `label` the model gives only `label_confidence`."""

    file: str
    row: int
    label: str
    label_confidence: float
    prediction: str
    confidence: float


@dataclass(frozen=True)
class Agreement:
    """The scores of the `scored` rows, or None without any. The rest have a `blank` or `unknown` label, or no text."""

    scored: int
    blank: int
    unknown: int
    accuracy: float | None
    macro_f1: float | None
    suspects: list[Suspect]


class Tally:
    def __init__(self, labels: Sequence[str]) -> None:
        self._labels, self._blank, self._unknown = labels, 0, 0
        self._confusion = np.zeros((len(labels), len(labels)), np.int64)
        self._suspects: list[Suspect] = []
        self._keys = {label_key(label): i for i, label in enumerate(labels)} | {"": _BLANK}

    def add(self, chunk: Chunk, probabilities: NDArray[np.float64], flags: NDArray[np.str_]) -> None:
        given = np.array(list(map(functools.cache(self._index), chunk.cells["label"])))
        self._blank += int((given == _BLANK).sum())
        self._unknown += int((given == _UNKNOWN).sum())
        best, scored = probabilities.argmax(1), (given >= 0) & (flags != "empty")
        np.add.at(self._confusion, (given[scored], best[scored]), 1)
        rows = np.flatnonzero(scored & (best != given) & (flags == ""))
        theirs, ours = probabilities[rows, given[rows]], probabilities[rows, best[rows]]
        for i in np.argsort(theirs - ours, kind="stable")[:MOST_SUSPECTS]:
            label, prediction = self._labels[given[rows[i]]], self._labels[best[rows[i]]]
            place = chunk.source, chunk.rows[rows[i]]
            self._suspects.append(Suspect(*place, label, float(theirs[i]), prediction, float(ours[i])))
        self._suspects = heapq.nsmallest(
            MOST_SUSPECTS, self._suspects, lambda s: s.label_confidence - s.confidence
        )

    def agreement(self) -> Agreement:
        scored = int(self._confusion.sum())
        accuracy, macro_f1 = (
            float(metric(self._confusion)) if scored else None
            for metric in (metrics.accuracy, metrics.macro_f1)
        )
        return Agreement(scored, self._blank, self._unknown, accuracy, macro_f1, self._suspects)

    def _index(self, cell: str) -> int:
        return self._labels.index(cell) if cell in self._labels else self._keys.get(label_key(cell), _UNKNOWN)

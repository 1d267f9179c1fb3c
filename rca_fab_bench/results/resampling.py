"""Scores and paired differences over splits of one set of records, with 95% intervals.

A score and its interval over groups of records are the benchmark scorer's. Splits add a variance of their own.
That is a jackknife's over the parts (folds, periods or sites), which is that of the parts' own
scores where they are equal in size. Parts that train on each other's records are not independent, so it is
widened as in Nadeau and Bengio's corrected resampled t (2003). Parts can also agree by chance or by
stratification, so no interval is narrower than the number of different test texts allows.
"""

import math
from dataclasses import dataclass

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from rca_fab_bench.results import scoring
from rca_fab_bench.results.metrics import Floats, Integers, macro_f1_from_counts
from rca_fab_bench.tasks.task import TestSet

UNSCORED = -1
_Z = 1.959964


class Value(Struct, frozen=True):
    """A fraction, or a difference of two, with its interval."""

    mean: float
    ci95: tuple[float, float]

    @property
    def sign(self) -> int:
        """1 or -1 if the whole interval is on that side of zero, and otherwise 0."""
        return (self.ci95[0] > 0) - (self.ci95[1] < 0)


class Metrics(Struct, frozen=True):
    """Both metrics, and the number of records behind them."""

    accuracy: Value
    macro_f1: Value
    records: int


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores predictions [repeats, records], which may be `UNSCORED`, on the records at `rows`.

    `labels` and `groups` are [records]. `parts` is [repeats, records], and `overlap` the ratio of test to
    training records where the parts train on each other.
    """

    labels: Integers
    groups: Integers
    parts: Integers
    overlap: float
    rows: slice | Integers

    def score(self, predicted: Integers) -> Metrics | None:
        """None if no record was scored."""
        predicted = predicted[:, self.rows]
        scored = predicted != UNSCORED
        if not scored.any():
            return None
        _, halves = self._estimate(self._jackknife(predicted, scored))
        labels, groups = (
            np.broadcast_to(each[self.rows], predicted.shape)[scored] for each in (self.labels, self.groups)
        )
        names, classes = np.unique([labels, predicted[scored]], return_inverse=True)
        labels, answers = classes.reshape(2, -1)
        found = scoring.score(TestSet([], [], labels, groups.tolist()), answers[None, None], names.tolist())
        values = [
            _value(
                each.mean,
                min(each.mean - half, each.sampling_ci95[0]),
                max(each.mean + half, each.sampling_ci95[1]),
                0.0,
            )
            for each, half in zip((found.accuracy, found.macro_f1), halves, strict=True)
        ]
        return Metrics(values[0], values[1], int(scored.any(0).sum()))

    def difference(self, first: Integers, second: Integers) -> Metrics | None:
        """`first` minus `second`, on the records that both scored."""
        first, second = first[:, self.rows], second[:, self.rows]
        scored = (first != UNSCORED) & (second != UNSCORED)
        if not scored.any():
            return None
        means, halves = self._estimate(self._jackknife(first, scored) - self._jackknife(second, scored))
        labels = self.labels[self.rows]
        changes = ((first == labels).astype(int) - (second == labels))[scored]
        least = _paired_half_width(float(changes.mean()), float(np.abs(changes).mean()), self._texts(scored))
        values = [
            _value(mean, mean - max(half, least), mean + max(half, least), -1.0)
            for mean, half in zip(means, halves, strict=True)
        ]
        return Metrics(values[0], values[1], int(scored.any(0).sum()))

    def _texts(self, scored: NDArray[np.bool_]) -> int:
        return len(np.unique(self.groups[self.rows][scored.any(0)]))

    def _jackknife(self, predicted: Integers, scored: NDArray[np.bool_]) -> Floats:
        """Accuracy and macro-F1 [2, 1 + parts]: on all records, then without each part if there are several."""
        labels = np.broadcast_to(self.labels[self.rows], predicted.shape)[scored]
        names, parts = np.unique(self.parts[:, self.rows][scored], return_inverse=True)
        predicted = predicted[scored]
        classes = int(max(labels.max(), predicted.max())) + 1

        def count(values: Integers, weights: NDArray[np.bool_] | None = None) -> NDArray:
            each = np.bincount(parts * classes + values, weights, len(names) * classes).reshape(-1, classes)
            return np.vstack([each.sum(0), each.sum(0) - each]) if len(names) > 1 else each

        hits, true = count(labels, labels == predicted), count(labels)
        return np.stack([hits.sum(1) / true.sum(1), macro_f1_from_counts(hits, true + count(predicted))])

    def _estimate(self, jackknife: Floats) -> tuple[list[float], list[float]]:
        """Each metric's value and half-width. A single part says nothing of the variance."""
        from scipy.special import stdtrit

        parts = jackknife.shape[1] - 1
        if not parts:
            return jackknife[:, 0].tolist(), [math.inf] * 2
        variance = (parts - 1) ** 2 * jackknife[:, 1:].var(1, ddof=1) * (1 / parts + self.overlap)
        return jackknife[:, 0].tolist(), (stdtrit(parts - 1, 0.975) * np.sqrt(variance)).tolist()


def _value(mean: float, low: float, high: float, least: float) -> Value:
    return Value(round(mean, 6), (round(max(low, least), 6), round(min(high, 1.0), 6)))


def _paired_half_width(difference: float, discordant: float, count: int) -> float:
    """Bonett and Price's interval for paired proportions (2012), widened to be centred on `difference`."""
    centre = difference * count / (count + 2)
    variance = ((discordant * count + 2) / (count + 2) - centre**2) / (count + 2)
    return _Z * math.sqrt(variance) + abs(difference - centre)

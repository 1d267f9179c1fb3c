"""The metrics, for any number of classes. Leading axes (seeds, models) pass through."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rca_fab_bench.errors import BenchError

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


def class_indices(values: ArrayLike, classes: int, what: str = "predictions") -> Integers:
    """`values` as integers in `range(classes)`. Nothing is rounded or wrapped: 1.9 and -1 are refused."""
    array = np.asarray(values)
    if array.dtype.kind not in "iuf":
        raise BenchError(f"The {what} must be class indices, not {array.dtype.name} values.")
    valid = (array >= 0) & (array < classes)
    if array.dtype.kind == "f":
        valid &= array == np.floor(array)
    if not valid.all():
        raise BenchError(f"The {what} must be whole numbers from 0 to {classes - 1}, not {array[~valid][0]}.")
    return array.astype(np.int64, copy=False)


def confusion_matrix(labels: ArrayLike, predictions: ArrayLike, classes: int) -> Integers:
    """Counts [..., true, predicted] from labels [n] and predictions [..., n]."""
    true, predicted = class_indices(labels, classes, "labels"), class_indices(predictions, classes)
    if not true.size or predicted.shape[-1:] != true.shape:
        raise BenchError(f"Cannot score predictions of shape {predicted.shape} on {true.size} labels.")
    runs = (true * classes + predicted).reshape(-1, true.size)
    counts = np.array([np.bincount(cells, minlength=classes**2) for cells in runs])
    return counts.reshape(*predicted.shape[:-1], classes, classes)


def accuracy(confusion: Integers) -> Floats:
    """The share of records predicted correctly: [..., classes, classes] -> [...]."""
    return _hits(confusion).sum(-1) / confusion.sum((-2, -1))


def recall(confusion: Integers) -> Floats:
    """Each class's recall, NaN for a class without records: [..., classes, classes] -> [..., classes]."""
    with np.errstate(invalid="ignore"):
        return _hits(confusion) / confusion.sum(-1)


def macro_f1(confusion: Integers) -> Floats:
    """Mean F1 over the classes that occur or are predicted: [..., classes, classes] -> [...]."""
    return macro_f1_from_counts(_hits(confusion), confusion.sum(-1) + confusion.sum(-2))


def macro_f1_from_counts(hits: NDArray, mentions: NDArray) -> Floats:
    """Macro-F1 from each class's true positives and its mentions (true plus predicted): [..., classes] -> [...]."""
    return 2 * (hits / np.maximum(mentions, 1)).sum(-1) / (mentions > 0).sum(-1)


def _hits(confusion: Integers) -> Integers:
    return confusion.diagonal(axis1=-2, axis2=-1)

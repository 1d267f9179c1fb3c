"""From a model's scores to probabilities that come true as often as they say.

All that is needed of held-out records is a tally: how many were right and wrong, by the lead of their best score over
the next and by their familiarity. A record adds 1 to one cell, so tallies add up across sites and are cheap to noise.
"""

import math
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# The middles of a tally's cells. Leads span many powers of ten, because each method has a scale of its own.
LEADS = 2 ** np.arange(-12, 7, 0.5)
FAMILIARITIES = (np.arange(25) + 0.5) / 25
SHAPE = (2, len(LEADS), len(FAMILIARITIES))
UNFAMILIAR_SHARE = 0.01  # of held-out records, at most
ALWAYS_FAMILIAR = 0.55  # Where all reports follow a few templates, one new word must not raise a flag.
NEVER_FAMILIAR = 0.02
FLAGGED_WEIGHT = 0.1  # The rest of a flagged text's probability is spread evenly.


class Calibration(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A logistic curve for the chance that the best label is right, from a guess's chance up to 1.

    `slopes` multiply the columns of `_predictors`, in which a lead counts in units of `usual_lead`.
    """

    usual_lead: float
    slopes: tuple[float, float, float, float]

    @classmethod
    def fit(cls, counts: Floats, n_classes: int) -> Self:
        """The likeliest curve for a `tally`."""
        from scipy import optimize

        wrong, right = counts.reshape(2, -1)
        by_lead = counts.sum((0, 2)).cumsum()
        usual = float(LEADS[(by_lead >= by_lead[-1] / 2).argmax()])
        leads, familiar = (each.ravel() for each in np.meshgrid(LEADS, FAMILIARITIES, indexing="ij"))
        predictors = _predictors(leads / usual, familiar)

        def loss(slopes: Floats) -> float:
            chance = _chance(predictors @ slopes, n_classes)
            # The penalty is a wide prior, for when the records are few or all right.
            return float(slopes @ slopes / 20 - right @ np.log(chance) - wrong @ np.log1p(-chance))

        found = optimize.minimize(loss, np.zeros(4), bounds=[(None, None), *[(0, None)] * 3])
        return cls(usual, tuple(found.x.tolist()))

    def probabilities(self, scores: NDArray[Any], familiarity: Floats) -> Floats:
        """The softmax of each row of `scores`, at the temperature that gives its best label the curve's chance."""
        gaps = scores.max(1, keepdims=True).astype(np.float64) - scores
        logits = _predictors(_leads(scores) / self.usual_lead, familiarity) @ self.slopes
        wanted = -np.log(_chance(logits, scores.shape[1]))
        # The log of the softmax's denominator is convex and falls with 1/temperature, so Newton cannot overshoot.
        coldness = np.zeros(len(scores))
        for _ in range(16):
            weights = np.exp(-coldness[:, None] * gaps)
            total = weights.sum(1)
            slope = np.einsum("ij,ij->i", weights, gaps) / total
            coldness += (np.log(total) - wanted) / np.maximum(slope, 1e-12)
        weights = np.exp(-coldness[:, None] * gaps)
        return weights / weights.sum(1, keepdims=True)


def tally(scores: NDArray[Any], familiarity: Floats, labels: NDArray[np.int64]) -> Floats:
    """Counts of records [wrong or right, lead, familiarity]."""
    cells = (
        (scores.argmax(1) == labels).astype(np.int64),
        np.searchsorted(np.sqrt(LEADS[1:] * LEADS[:-1]), _leads(scores)),
        np.minimum(familiarity * len(FAMILIARITIES), len(FAMILIARITIES) - 1).astype(np.int64),
    )
    counts = np.bincount(np.ravel_multi_index(cells, SHAPE), minlength=math.prod(SHAPE))
    return counts.reshape(SHAPE).astype(np.float64)


def least_familiarity(counts: Floats) -> float:
    """The familiarity below which hardly a record of the tally lies."""
    below, edges = np.r_[0, counts.sum((0, 1)).cumsum()], np.linspace(0, 1, len(FAMILIARITIES) + 1)
    least = np.interp(UNFAMILIAR_SHARE * below[-1], below, edges) if below[-1] else 0
    return float(np.clip(least, NEVER_FAMILIAR, ALWAYS_FAMILIAR))


def calibration_error(confidence: Floats, right: NDArray[np.bool_], bins: int = 15) -> float:
    """The expected calibration error: the mean gap between confidence and accuracy, in bins of equal width."""
    cells = np.minimum(confidence * bins, bins - 1).astype(np.int64)
    return float(np.abs(np.bincount(cells, confidence - right)).sum() / len(right))


def _leads(scores: NDArray[Any]) -> Floats:
    second, best = np.partition(scores, -2, axis=1)[:, -2:].astype(np.float64).T
    return best - second


def _predictors(leads: Floats, familiarity: Floats) -> Floats:
    leads = np.minimum(leads, 16)
    return np.stack([np.ones_like(leads), np.sqrt(leads) - 1, leads - 1, 4 * familiarity - 3], 1)


def _chance(logits: Floats, n_classes: int) -> Floats:
    return (1 + (n_classes - 1) / (1 + np.exp(-logits.clip(-7, 7)))) / n_classes

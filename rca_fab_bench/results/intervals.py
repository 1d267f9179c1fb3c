"""95% intervals: Student's t over repeated runs, and beta intervals over groups of test records.

The sampling intervals need only counts that a result stores, so they can be checked without its predictions.
"""

import math
import statistics
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from rca_fab_bench import randomness
from rca_fab_bench.results.metrics import Floats, Integers

MAX_GROUPS = 500

Interval = tuple[float, float]


def t_interval(values: Sequence[float]) -> Interval | None:
    """The interval for the mean of `values`. One value gives none."""
    if len(values) < 2:
        return None
    from scipy.special import stdtrit

    count, mean = len(values), statistics.fmean(values)
    variance = math.fsum((value - mean) ** 2 for value in values) / (count - 1)
    half = float(stdtrit(count - 1, 0.975)) * math.sqrt(variance / count)
    return mean - half, mean + half


def group_indices(groups: Sequence[str]) -> Integers:
    """Number the groups in the order of their names, so that the order of records does not matter.

    More than `MAX_GROUPS` are dealt at random into that many. Those are still independent, so the intervals
    stay valid while the size of a result stops growing.
    """
    number = {name: index for index, name in enumerate(sorted(set(groups)))}
    indices = np.fromiter(map(number.__getitem__, groups), np.int64, len(groups))
    if len(number) > MAX_GROUPS:
        # Stored results depend on this key.
        return randomness.permutation(randomness.key("bootstrap", "deal"), len(number))[indices] % MAX_GROUPS
    return indices


def sampling_intervals(
    sizes: ArrayLike, correct: ArrayLike, confusion: ArrayLike, macro_f1: float
) -> dict[str, Interval]:
    """The intervals of "accuracy" and "macro_f1". `correct` [groups] and `confusion` are summed over runs."""
    accuracy, variance, groups = _clustered(sizes, correct_per_run(sizes, correct, confusion))
    f1_variance, f1_bias, f1_records = _macro_f1_moments(np.asarray(confusion, float), np.sum(sizes))
    f1_groups = min(groups, f1_records)
    # Grouping is taken to inflate macro-F1's variance and bias as it does the accuracy's variance.
    inflation = variance * np.sum(sizes) / (accuracy * (1 - accuracy)) if 0 < accuracy < 1 else 0.0
    # Each class's F1 is estimated from the same few groups, which costs a degree of freedom a class.
    f1_variance *= inflation * (1 + np.count_nonzero(np.sum(confusion, axis=1)) / groups)
    low, _ = _beta_interval(macro_f1, f1_variance, f1_groups)
    _, high = _beta_interval(min(macro_f1 + inflation * f1_bias, 1), f1_variance, f1_groups)
    return {"accuracy": _beta_interval(accuracy, variance, groups), "macro_f1": (low, high)}


def mean_interval(*tests: tuple[ArrayLike, Floats]) -> Interval:
    """The interval for the mean accuracy of test sets, each given as its groups' sizes and correct records."""
    return _beta_interval(*_averaged(tests))


def difference_interval(*tests: tuple[ArrayLike, Floats]) -> Interval:
    """Likewise for a difference of two such means, from the correct records that each group gained."""
    difference, variance, groups = _averaged(tests)
    # A difference has twice the range of a share, so half a group reaches as far.
    low, high = _beta_interval((1 + difference) / 2, variance / 4, groups, unseen=0.5)
    return 2 * low - 1, 2 * high - 1


def correct_per_run(sizes: ArrayLike, correct: ArrayLike, confusion: ArrayLike) -> Floats:
    """Each group's correct records, averaged over the seeds and models that the counts are summed over."""
    return np.asarray(correct, float) / (np.sum(confusion, dtype=float) / np.sum(sizes, dtype=float))


def _averaged(tests: Sequence[tuple[ArrayLike, Floats]]) -> tuple[float, float, float]:
    """`_clustered` for the plain mean of independent test sets. The smallest limits what they are worth together."""
    means, variances, groups = np.array([_clustered(*test) for test in tests]).T
    return float(means.mean()), float(variances.mean()) / len(tests), len(tests) / float(np.mean(1 / groups))


def _clustered(sizes: ArrayLike, totals: Floats) -> tuple[float, float, float]:
    """The mean over records, its variance over groups, and how many equal groups these are worth (Kish)."""
    sizes = np.asarray(sizes, float)
    records = sizes.sum()
    mean = totals.sum() / records
    # Dealt groups are far more numerous than they look.
    groups = records if len(sizes) >= MAX_GROUPS else records**2 / (sizes @ sizes)
    return float(mean), float(np.square(totals - mean * sizes).sum() / records**2), float(groups)


def _macro_f1_moments(confusion: Floats, records: int) -> tuple[float, float, float]:
    """Macro-F1's variance and downward bias on independent records, by the delta method.

    Then the size of a balanced test set in which one record weighs as much as one of the rarest class does here.
    """
    occurs = confusion.sum(0) + confusion.sum(1) > 0
    counts = confusion[occurs][:, occurs] * records / confusion.sum()
    mentions = counts.sum(0) + counts.sum(1)
    f1 = 2 * counts.diagonal() / mentions
    slopes = (np.diag(2 / mentions) - np.add.outer(f1 / mentions, f1 / mentions)) / len(f1)
    bias = np.mean(f1 * (1 - f1) / mentions)
    return float((counts * slopes**2).sum()), float(bias), len(f1) * max(mentions.min() / 2, 1)


def _beta_interval(mean: float, variance: float, groups: float, unseen: float = 1) -> Interval:
    """Each end supposes one more group that is all wrong, or all right: a sample shows no error that it missed.

    The ends are quantiles of the beta distribution with the moments of a Bayesian bootstrap over those groups.
    Where equal groups are each all right or all wrong, this is exactly Clopper and Pearson's interval.
    """
    from scipy.special import betaincinv

    def lower(share: float) -> float:
        if share < 1e-12:
            return 0.0
        kept = groups / (groups + unseen)
        centre = kept * min(share, 1)
        spread = kept * groups * variance + (1 - kept) * centre * share
        weight = max((groups + unseen + 1) * centre * (1 - centre) / spread - 1, 1)
        return min(float(betaincinv(weight * centre, weight * (1 - centre), 0.025)), share)

    return round(float(lower(mean)), 6), round(float(1 - lower(1 - mean)), 6)

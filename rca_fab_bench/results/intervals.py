"""95% intervals: Student's t over repeated runs, and a seeded bootstrap over groups of test records."""

import functools
import math
import statistics
from collections.abc import Sequence

import numpy as np

from rca_fab_bench import randomness
from rca_fab_bench.results.metrics import Floats, Integers, histogram

RESAMPLES = 1000
MAX_GROUPS = 500


def t_interval(values: Sequence[float]) -> tuple[float, float] | None:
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

    More than `MAX_GROUPS` are dealt at random into that many. Those are still independent, so the bootstrap
    stays valid while its cost, and the size of a result, stop growing.
    """
    number = {name: index for index, name in enumerate(sorted(set(groups)))}
    indices = np.fromiter(map(number.__getitem__, groups), np.int64, len(groups))
    if len(number) > MAX_GROUPS:
        return randomness.permutation(randomness.key("bootstrap", "deal"), len(number))[indices] % MAX_GROUPS
    return indices


@functools.lru_cache(maxsize=8)
def bootstrap_weights(groups: int) -> Floats:
    """How often each resample draws each group, [groups, RESAMPLES]. All results share them: they pair up."""
    draws = randomness.uniform(randomness.key("bootstrap", groups), RESAMPLES * groups) * groups
    counts = histogram(draws.astype(np.int64).reshape(RESAMPLES, groups), groups)
    weights = np.ascontiguousarray(counts.T, np.float64)
    weights.flags.writeable = False
    return weights


def percentile_interval(resampled: Floats) -> tuple[float, float]:
    """The middle 95% of a statistic's `RESAMPLES` bootstrap values."""
    ordered, tail = np.sort(resampled), RESAMPLES // 40
    return float(ordered[tail - 1]), float(ordered[-tail])

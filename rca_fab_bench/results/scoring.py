"""From predictions to scores, with their uncertainty over training seeds and over test sampling."""

import math
import statistics
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from rca_fab_bench.errors import BenchError
from rca_fab_bench.results import intervals, metrics
from rca_fab_bench.results.metrics import Floats
from rca_fab_bench.results.model import Estimate, Scores, SiteScores, Spread
from rca_fab_bench.tasks.task import TestSet

# Raise this when the same predictions would give other means or counts: two versions never rank together.
SCORER_VERSION = 1


def score(test: TestSet, predictions: ArrayLike, label_names: Sequence[str]) -> Scores:
    """Score class indices [seeds, models, records]. Metrics are averaged over models within a seed."""
    classes = len(label_names)
    predicted = metrics.class_indices(predictions, classes)
    if predicted.ndim != 3 or not predicted.size:
        raise BenchError(f"Predictions must have the shape [seeds, models, records], not {predicted.shape}.")
    confusion = metrics.confusion_matrix(test.labels, predicted, classes)
    total = confusion.sum((0, 1))

    group = intervals.group_indices(test.groups)
    sizes = np.bincount(group)
    right = predicted == test.labels
    correct = np.bincount(group, right.sum((0, 1))).astype(np.int64)
    f1 = metrics.macro_f1(confusion).mean(1)
    sampling = intervals.sampling_intervals(sizes, correct, total, statistics.fmean(f1))

    recalls = [None if math.isnan(value) else value for value in metrics.recall(total).tolist()]
    return Scores(
        accuracy=_estimate(metrics.accuracy(confusion.sum(1)), sampling["accuracy"]),
        macro_f1=_estimate(f1, sampling["macro_f1"]),
        recall=dict(zip(label_names, recalls, strict=True)),
        confusion=total.tolist(),
        group_sizes=sizes.tolist(),
        group_correct=correct.tolist(),
        sites=_by_site(test.sites, right.mean((0, 1))) if test.sites else None,
    )


def site_scores(names: list[str], sizes: list[int], accuracy: list[float]) -> SiteScores:
    """Summarise one accuracy for each site."""
    p10 = float(np.percentile(accuracy, 10))
    return SiteScores(mean=statistics.fmean(accuracy), p10=p10, names=names, sizes=sizes, accuracy=accuracy)


def spread(data_seeds: Sequence[int], accuracies: Sequence[float]) -> Spread:
    """Summarise one accuracy for each draw of the partition."""
    per_draw = [float(value) for value in accuracies]
    if not per_draw or len(per_draw) != len(data_seeds):
        raise BenchError(f"Got {len(per_draw)} accuracies for {len(data_seeds)} data seeds.")
    return Spread(
        data_seeds=[int(seed) for seed in data_seeds],
        per_draw=per_draw,
        mean=statistics.fmean(per_draw),
        std=statistics.stdev(per_draw) if len(per_draw) > 1 else None,
        ci95=intervals.t_interval(per_draw),
    )


def _by_site(sites: list[str], right: Floats) -> SiteScores:
    names, site, sizes = np.unique(sites, return_inverse=True, return_counts=True)
    # Six digits keep a result on hundreds of sites small.
    return site_scores(names.tolist(), sizes.tolist(), (np.bincount(site, right) / sizes).round(6).tolist())


def _estimate(per_seed: Floats, sampling: intervals.Interval) -> Estimate:
    values = per_seed.tolist()
    return Estimate(
        mean=statistics.fmean(values),
        ci95=intervals.t_interval(values),
        per_seed=values,
        sampling_ci95=sampling,
    )

"""From predictions to scores, with their uncertainty over training seeds and over test sampling."""

import math
import statistics
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from rca_fab_bench.errors import BenchError
from rca_fab_bench.records.task import TestSet
from rca_fab_bench.results import intervals, metrics
from rca_fab_bench.results.metrics import Floats
from rca_fab_bench.results.model import Estimate, Scores, Spread

# Raise this when the same predictions would score differently: two versions never rank together.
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
    weights = intervals.bootstrap_weights(len(sizes))
    runs = predicted.reshape(-1, len(group))
    cells, by_group = classes * len(sizes), (-1, classes, len(sizes))
    bins = runs * len(sizes) + group
    hits = metrics.histogram(bins, cells, runs == test.labels).reshape(by_group)
    mentions = metrics.histogram(bins, cells) + metrics.histogram(test.labels * len(sizes) + group, cells)
    correct = hits.sum((0, 1))
    resampled_accuracy = correct @ weights / (len(runs) * sizes @ weights)
    # Run by run, because arrays of [classes, resamples] stay in the processor's cache.
    resampled_f1 = np.mean(
        [
            metrics.macro_f1_from_counts(run_hits @ weights, run_mentions @ weights, axis=0)
            for run_hits, run_mentions in zip(hits, mentions.astype(float).reshape(by_group), strict=True)
        ],
        axis=0,
    )

    recalls = [None if math.isnan(value) else value for value in metrics.recall(total).tolist()]
    return Scores(
        accuracy=_estimate(metrics.accuracy(confusion.sum(1)), resampled_accuracy, len(group)),
        macro_f1=_estimate(metrics.macro_f1(confusion).mean(1), resampled_f1, len(group)),
        recall=dict(zip(label_names, recalls, strict=True)),
        confusion=total.tolist(),
        group_sizes=sizes.tolist(),
        group_correct=correct.astype(np.int64).tolist(),
    )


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


def _estimate(per_seed: Floats, resampled: Floats, records: int) -> Estimate:
    values = per_seed.tolist()
    mean = statistics.fmean(values)
    low, high = intervals.percentile_interval(resampled)
    # A bootstrap cannot draw an error that it never saw, so a perfect score would look certain. Always leave
    # room for the share of records that a test set of this size may have missed (Clopper-Pearson at zero).
    unseen = 1 - 0.025 ** (1 / records)
    low, high = min(low, mean * (1 - unseen)), max(high, mean + (1 - mean) * unseen)
    return Estimate(
        mean=mean,
        ci95=intervals.t_interval(values),
        per_seed=values,
        sampling_ci95=(round(low, 6), round(high, 6)),
    )

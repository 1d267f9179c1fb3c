import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as reference

import rca_fab_bench
from rca_fab_bench import BenchError
from rca_fab_bench.results import intervals
from rca_fab_bench.results.scoring import score, spread
from rca_fab_bench.tasks.task import TestSet
from tests.made_up import LABELS, TEST, frame_scores


def noisy(labels, accuracy, shape, classes, rng):
    size = (*shape, len(labels))
    return np.where(rng.random(size) < accuracy, labels, rng.integers(classes, size=size))


@given(st.integers(0, 2**32), st.integers(1, 12), st.integers(1, 60), st.integers(1, 3), st.integers(1, 3))
@pytest.mark.filterwarnings("ignore:A single label")
def test_scores_agree_with_scikit_learn(seed, classes, records, seeds, models):
    rng = np.random.default_rng(seed)
    labels, every = rng.integers(classes, size=records), list(range(classes))
    predictions = noisy(labels, 0.5, (seeds, models), classes, rng)
    test = TestSet([], [], labels, list(map(str, rng.integers(9, size=records))))
    scores = score(test, predictions, list(map(str, every)))

    for estimate, metric in [
        (scores.accuracy, reference.accuracy_score),
        (scores.macro_f1, lambda *pair: reference.f1_score(*pair, average="macro")),
    ]:
        expected = [np.mean([metric(labels, model) for model in run]) for run in predictions]
        assert estimate.per_seed == pytest.approx(expected)
        assert estimate.mean == pytest.approx(np.mean(expected))
        assert 0 <= estimate.sampling_ci95[0] <= estimate.mean <= estimate.sampling_ci95[1] <= 1
    pooled = np.tile(labels, seeds * models), predictions.ravel()
    assert scores.confusion == reference.confusion_matrix(*pooled, labels=every).tolist()
    recall = reference.recall_score(*pooled, labels=every, average=None, zero_division=np.nan)
    np.testing.assert_allclose(np.array(list(scores.recall.values()), float), recall)


def test_seed_and_draw_intervals_are_students():
    accuracy = score(TEST, noisy(TEST.labels, 0.6, (5, 1), 8, np.random.default_rng(0)), LABELS).accuracy
    expected = stats.t.interval(0.95, 4, np.mean(accuracy.per_seed), stats.sem(accuracy.per_seed))
    assert accuracy.ci95 == pytest.approx(expected)
    draws = spread(range(5), accuracy.per_seed)
    assert draws.ci95 == pytest.approx(expected)
    assert draws.std == pytest.approx(np.std(accuracy.per_seed, ddof=1))
    assert (spread([7], [0.5]).std, spread([7], [0.5]).ci95) == (None, None)
    with pytest.raises(BenchError):
        spread([1, 2], [0.5])


def test_identical_seeds_still_show_test_sampling_and_it_is_by_frame():
    accuracy = frame_scores(20, seeds=5).accuracy
    assert accuracy.ci95 == (0.5, 0.5)
    # Forty frames, each all right or all wrong: forty coin tosses, not 480.
    assert accuracy.sampling_ci95 == pytest.approx(stats.binomtest(20, 40).proportion_ci(), abs=1e-6)


@pytest.mark.parametrize("right", [0, 1, 13, 38, 40])
def test_frames_that_are_all_right_or_all_wrong_give_clopper_and_pearsons_interval(right):
    accuracy = frame_scores(right, seeds=1).accuracy
    assert accuracy.ci95 is None
    assert accuracy.sampling_ci95 == pytest.approx(stats.binomtest(right, 40).proportion_ci(), abs=1e-6)


def test_the_order_of_records_does_not_matter():
    rng = np.random.default_rng(2)
    predictions, order = noisy(TEST.labels, 0.6, (2, 3), 8, rng), rng.permutation(480)
    shuffled = TestSet([], [], TEST.labels[order], [TEST.groups[index] for index in order])
    assert score(shuffled, predictions[..., order], LABELS) == score(TEST, predictions, LABELS)


def test_many_independent_records_give_the_binomial_interval_and_a_small_result():
    rng = np.random.default_rng(3)
    labels = rng.integers(2, size=100_000)
    test = TestSet([], [], labels, list(map(str, range(len(labels)))))
    scores = score(test, noisy(labels, 0.5, (1, 1), 2, rng), ["no", "yes"])
    low, high = scores.accuracy.sampling_ci95
    assert high - low == pytest.approx(2 * 1.96 * (0.75 * 0.25 / 1e5) ** 0.5, rel=0.12)
    assert (len(scores.group_sizes), sum(scores.group_sizes)) == (intervals.MAX_GROUPS, 100_000)


@pytest.mark.parametrize("value", [1.9, -1, 8, np.nan, np.inf, "a", True])
def test_what_is_not_a_class_index_is_refused(value):
    with pytest.raises(BenchError, match="predictions must be"):
        score(TEST, np.full((1, 1, 480), value), LABELS)


@pytest.mark.parametrize("shape", [(480,), (1, 480), (1, 1, 479), (1, 1, 1), (0, 1, 480)])
def test_a_wrong_shape_is_refused(shape):
    with pytest.raises(BenchError, match="shape"):
        score(TEST, np.zeros(shape, int), LABELS)


def test_the_evaluate_metric_agrees_with_scikit_learn_and_never_truncates():
    metric = rca_fab_bench.evaluate_metric()
    predicted = noisy(TEST.labels, 0.6, (), 8, np.random.default_rng(4))
    metric.add_batch(predictions=predicted[:100], references=TEST.labels[:100])
    computed = metric.compute(predictions=predicted[100:].tolist(), references=TEST.labels[100:].tolist())
    assert computed["accuracy"] == pytest.approx(reference.accuracy_score(TEST.labels, predicted))
    assert computed["macro_f1"] == pytest.approx(reference.f1_score(TEST.labels, predicted, average="macro"))
    with pytest.raises(BenchError, match=r"1\.9"):
        metric.compute(predictions=[1.9], references=[1])


def test_results_and_reports_import_nothing_heavy():
    modules = [
        "results.predictions",
        "results.frame",
        "results.evaluate_adapter",
        "verbs.leaderboard",
    ]
    code = f"import sys, {', '.join(f'rca_fab_bench.{name}' for name in modules)}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "pandas", "evaluate", "datasets", "jinja2", "scipy"} & set(loaded)

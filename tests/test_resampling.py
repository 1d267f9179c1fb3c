"""Intervals over splits of one set of records."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score

from rca_fab_bench.results.resampling import UNSCORED, Scorer


def scorer(labels, parts, overlap=0.25, groups=None):
    return Scorer(labels, np.arange(len(labels)) if groups is None else groups, parts, overlap, slice(None))


def test_equal_folds_give_the_corrected_resampled_t():
    shares = np.array([0.5, 0.6, 0.7, 0.55, 0.65])
    labels, parts = np.zeros(1000, int), np.arange(1000)[None] // 200
    predicted = (np.arange(1000) % 200 >= (200 * shares).round()[parts]).astype(int)
    half = stats.t.ppf(0.975, 4) * shares.std(ddof=1) * (1 / 5 + 1 / 4) ** 0.5
    assert scorer(labels, parts).score(predicted).accuracy.ci95 == pytest.approx(
        (0.6 - half, 0.6 + half), abs=1e-6
    )
    gap = scorer(labels, parts).difference(predicted, labels[None]).accuracy
    assert (gap.ci95, gap.sign) == (pytest.approx((-0.4 - half, -0.4 + half), abs=1e-6), -1)


def test_macro_f1_is_scikit_learns_on_the_scored_records():
    rng = np.random.default_rng(0)
    labels, predicted = rng.integers(0, 4, 90), rng.integers(UNSCORED, 6, (1, 90))
    kept = predicted[0] != UNSCORED
    found = scorer(labels, np.arange(90)[None] % 5).score(predicted)
    assert found.records == kept.sum()
    assert found.macro_f1.mean == pytest.approx(
        f1_score(labels[kept], predicted[0, kept], average="macro"), abs=1e-6
    )


@pytest.mark.parametrize("repeats", [1, 20])
def test_identical_folds_are_no_surer_than_the_number_of_texts(repeats):
    labels, parts = np.zeros(100, int), np.arange(100) % 5 + 5 * np.arange(repeats)[:, None]
    twenty_texts, right = scorer(labels, parts, groups=np.arange(100) % 20), np.zeros_like(parts)
    exact = stats.binomtest(20, 20).proportion_ci()
    assert twenty_texts.score(right).accuracy.ci95 == pytest.approx(tuple(exact), abs=1e-6)
    assert twenty_texts.difference(right, right).accuracy.ci95[1] > 0.1


def test_one_record_proves_nothing():
    one, right = scorer(np.array([0]), np.array([[3]])), np.array([[0]])
    assert one.score(right).accuracy.ci95 == (0, 1)
    assert one.difference(right, right + 1).accuracy.sign == 0
    assert one.score(right - 1) is None


def test_equally_good_learners_are_rarely_told_apart():
    rng, claims = np.random.default_rng(0), 0
    for _ in range(200):
        labels, x = rng.integers(0, 2, 100), rng.normal(size=(2, 100))
        x += 0.6 * labels
        folds = np.stack([rng.permutation(100) % 5 for _ in range(4)])
        predicted = np.empty((2, 4, 100), int)
        for repeat, fold in np.ndindex(4, 5):
            test = folds[repeat] == fold
            centres = np.stack([x[:, ~test & (labels == label)].mean(1) for label in (0, 1)], 1)
            predicted[:, repeat, test] = np.abs(x[:, test, None] - centres[:, None]).argmin(2)
        claims += abs(scorer(labels, folds + 5 * np.arange(4)[:, None]).difference(*predicted).accuracy.sign)
    assert claims <= 10

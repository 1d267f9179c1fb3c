"""The sampling intervals hold the truth as often as they claim, on test sets drawn from known frames."""

import itertools

import numpy as np
import pytest

import rca_fab_bench as rfb
from rca_fab_bench.results import intervals, metrics

ENTRIES = {(entry.name, entry.dataset.config): entry for entry in rfb.published_entries()}
TESTS = ["test_id", "test_template_disjoint"]


def draws(frames, count):
    return np.random.default_rng(0).integers(frames, size=(count, frames))


def coverage(found, truth):
    return np.mean([low - 1e-6 <= truth <= high + 1e-6 for low, high in found])


def frame_confusions(scores, test):
    """[frames, true, predicted]. A frame has one label, and its errors are spread as that label's are."""
    records = rfb.load_task().tests[test]
    labels = [label for _, label in sorted(set(zip(records.groups, records.labels, strict=True)))]
    errors = np.array(scores.confusion) * (1 - np.eye(8))
    runs = np.sum(scores.confusion) / 480
    frames = np.zeros((len(labels), 8, 8))
    for frame, label, size, right in zip(
        frames, labels, scores.group_sizes, scores.group_correct, strict=True
    ):
        frame[label] = errors[label] / max(errors[label].sum(), 1) * (size * runs - right)
        frame[label, label] = right
    return frames


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize(
    "entry",
    [
        ("Ridge", "alpha0.1"),
        ("Ridge", "alpha1"),
        ("Ridge", "alpha100"),
        ("Centralized", "alpha0.1"),
        ("FedAvg", "alpha0.1"),
        ("DP-FedAvg ε=8", "alpha1"),
        ("Majority class", "alpha1"),
    ],
)
def test_published_scores_are_covered_without_needless_width(entry, test):
    scores = ENTRIES[entry].scores[test]
    sizes, correct = np.array(scores.group_sizes), np.array(scores.group_correct)
    frames = frame_confusions(scores, test)
    drawn = draws(len(sizes), 1000)
    confusions = frames[drawn].sum(1)
    found = [
        intervals.sampling_intervals(sizes[rows], correct[rows], confusion, f1)
        for rows, confusion, f1 in zip(drawn, confusions, metrics.macro_f1(confusions), strict=True)
    ]
    for name, metric in (("accuracy", metrics.accuracy), ("macro_f1", metrics.macro_f1)):
        spans = [each[name] for each in found]
        assert coverage(spans, metric(frames.sum(0))) >= 0.92
        # Whatever the score, one unseen frame in forty may be the other way round.
        assert np.diff(spans).mean() < 4 * metric(confusions).std() + 0.1


def test_differences_between_close_entries_are_covered():
    best = [entry.scores["test_id"] for entry in ENTRIES.values() if entry.dataset.config == "alpha1"]
    best.sort(key=lambda scores: -scores.accuracy.mean)
    for pair in itertools.pairwise(best[:12]):
        sizes = np.array(pair[0].group_sizes)
        gained = np.subtract(*(intervals.correct_per_run(sizes, s.group_correct, s.confusion) for s in pair))
        found = [
            intervals.difference_interval((sizes[rows], gained[rows])) for rows in draws(len(sizes), 500)
        ]
        assert coverage(found, gained.sum() / 480) >= 0.92


@pytest.mark.parametrize("names", [("Ridge (mpnet)", "Ridge (hashed)"), ("FedAvg", "DP-FedAvg ε=8")])
def test_the_mean_of_two_test_sets_and_its_differences_are_covered(names):
    one, other = ([ENTRIES[name, "alpha1"].scores[test] for test in TESTS] for name in names)
    gained = [a.correct_per_run - b.correct_per_run for a, b in zip(one, other, strict=True)]
    sizes, rng = [np.array(each.group_sizes) for each in one], np.random.default_rng(0)
    drawn = [[rng.integers(len(each), size=len(each)) for each in sizes] for _ in range(500)]
    cases = {intervals.mean_interval: [s.correct_per_run for s in one], intervals.difference_interval: gained}
    for interval, counts in cases.items():
        samples = [[(n[r], c[r]) for n, c, r in zip(sizes, counts, rows, strict=True)] for rows in drawn]
        found = [interval(*sample) for sample in samples]
        assert coverage(found, np.sum([each.sum() for each in counts]) / 960) >= 0.92
        means = [np.mean([c.sum() / n.sum() for n, c in sample]) for sample in samples]
        assert np.diff(found).mean() < 4 * np.std(means) + 0.05


def test_macro_f1_is_covered_where_classes_are_rare_and_records_independent():
    shares, recall = 1 / np.arange(1, 9) ** 1.5, np.linspace(0.95, 0.4, 8)
    shares /= shares.sum()
    cells = shares[:, None] * (np.diag(recall) + np.outer(1 - recall, shares))
    found = []
    for confusion in np.random.default_rng(0).multinomial(300, cells.ravel(), 500).reshape(-1, 8, 8):
        correct, f1 = np.arange(300) < confusion.trace(), metrics.macro_f1(confusion)
        found.append(intervals.sampling_intervals(np.ones(300), correct, confusion, f1)["macro_f1"])
    assert 0.92 <= coverage(found, metrics.macro_f1(cells * 1e9)) <= 0.99

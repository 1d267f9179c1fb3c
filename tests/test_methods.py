"""Each built-in method against its paper's update rule, worked out here in NumPy."""

import math
import tomllib
from importlib import resources

import numpy as np
import pytest
import torch
import toy
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.linear_model import Ridge

import rca_fab_bench as rfb
from rca_fab_bench.baselines.dp_centroids import posterior
from rca_fab_bench.baselines.dp_ridge import shrunk
from rca_fab_bench.federation.roster import Roster
from rca_fab_bench.harness.method_files import MethodFiles
from rca_fab_bench.harness.methods import find_method, from_files
from rca_fab_bench.privacy.accounting import exact_epsilon
from rca_fab_bench.runtimes.run import Run
from rca_fab_bench.runtimes.scheduler import execute
from rca_fab_bench.tasks.task import Task

OPEN = ["fedprox", "scaffold", "fedavgm", "fedadam", "fedyogi", "ridge", "majority", "zero-shot"]
PRIVATE = {
    "dp-fedavg-adaptive": "client-dp",
    "dp-centroids": "client-dp",
    "dp-sgd": "record-dp",
    "dp-ridge": "record-dp",
}

# Two clients of two and three records. Each fits in one batch, so an epoch is one gradient step.
X = np.array([[1, 0, 1], [0, 1, 1], [0.6, 0.8, 1], [0.8, 0.6, 1], [0, 1, 1]])
Y = np.array([0, 1, 1, 2, 2])
CLIENTS, SHARES = (slice(0, 2), slice(2, 5)), (0.4, 0.6)
PAIR = toy.roster_of(X, Y, (2, 3), 3)


def method(name):
    return find_method(name).function


def trained(name, on=PAIR, **params):
    return toy.model(method(name), on, **params).numpy()


def tapped(name, on=PAIR, **params):
    """The model, and each call with its release."""
    seen = []

    def tap(run, call, ask):
        release = ask(call)
        seen.append(
            (
                call,
                [part.clone() for part in release if torch.is_tensor(part)]
                if isinstance(release, tuple)
                else release.clone(),
            )
        )
        return release

    run = Run(method(name), params, on, 0, tap=tap)
    execute([run])
    return run.models[0].numpy(), seen


def start():
    return toy.model(rfb.initial_weights, PAIR).numpy().astype(float)


def gradient(weights, rows):
    return (softmax(X[rows] @ weights.T, axis=1) - np.eye(3)[Y[rows]]).T @ X[rows] / len(X[rows])


def two_steps(weights, rows, extra=lambda _: 0):
    for _ in range(2):
        weights = weights - 0.5 * (gradient(weights, rows) + extra(weights))
    return weights


def mean(values):
    return sum(share * value for share, value in zip(SHARES, values, strict=True))


def mean_update(weights):
    return mean(two_steps(weights, rows) for rows in CLIENTS) - weights


def clipped(value, clip):
    return value * min(1, clip / np.linalg.norm(value))


def with_intercept(x):
    return np.c_[x, np.ones(len(x))]


def test_fedprox_adds_the_proximal_gradient():
    weights = start()
    for _ in range(3):
        weights = mean([two_steps(weights, rows, lambda w, at=weights: 0.7 * (w - at)) for rows in CLIENTS])
    assert trained("fedprox", mu=0.7, rounds=3) == pytest.approx(weights, abs=1e-6)


def test_scaffold_follows_option_two():
    weights, control, own = start(), 0, [0, 0]
    for _ in range(3):
        ends = [
            two_steps(weights, rows, lambda _, gap=control - c: gap)
            for rows, c in zip(CLIENTS, own, strict=True)
        ]
        own = [c - control + (weights - end) / (2 * 0.5) for c, end in zip(own, ends, strict=True)]
        weights, control = weights + 1.5 * (mean(ends) - weights), mean(own)
    assert trained("scaffold", server_lr=1.5, rounds=3) == pytest.approx(weights, abs=1e-6)


def test_scaffold_counts_a_last_short_batch_as_a_step():
    # With equal records and a tiny step, the control variate is the gradient at the start.
    _, [(_, (_, control))] = tapped(
        "scaffold", toy.roster_of(X[[0] * 33], Y[[0] * 33], (33,), 3), rounds=1, lr=1e-3
    )
    assert control.numpy() == pytest.approx(gradient(start(), [0]), abs=2e-3)


def test_fedavgm_is_heavy_ball_momentum_on_the_mean_update():
    first = mean_update(start())
    second = mean_update(start() + 2 * first)
    expected = start() + 2 * first + 2 * (0.5 * first + second)
    assert trained("fedavgm", momentum=0.5, server_lr=2.0, rounds=2) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "moment"),
    [
        ("fedadam", lambda v, square: 0.6 * v + 0.4 * square),
        ("fedyogi", lambda v, square: v - 0.4 * square * np.sign(v - square)),
    ],
)
def test_adaptive_servers_follow_algorithm_two(name, moment):
    weights, m, v = start(), 0, 0.1**2
    for _ in range(3):
        delta = mean_update(weights)
        m, v = 0.8 * m + 0.2 * delta, moment(v, delta**2)
        weights = weights + 0.3 * m / (np.sqrt(v) + 0.1)
    found = trained(name, server_lr=0.3, beta1=0.8, beta2=0.6, tau=0.1, rounds=3)
    assert found == pytest.approx(weights, abs=1e-6)


@pytest.mark.parametrize("initial_clip", [0.05, 1.0])
def test_adaptive_clip_moves_geometrically_towards_its_quantile(initial_clip):
    weights, clip = start(), initial_clip
    for _ in range(3):
        updates = [two_steps(weights, rows) - weights for rows in CLIENTS]
        weights = weights + mean(clipped(update, clip) for update in updates)
        clip *= math.exp(-0.9 * (mean(np.linalg.norm(update) <= clip for update in updates) - 0.3))
    found = trained(
        "dp-fedavg-adaptive", epsilon=1e6, initial_clip=initial_clip, quantile=0.3, clip_lr=0.9, rounds=3
    )
    assert found == pytest.approx(weights, abs=0.006 * initial_clip)


def test_dp_sgd_clips_each_records_gradient():
    weights, velocity = np.zeros((3, 3)), 0
    for _ in range(3):
        velocity = 0.5 * velocity + np.mean(
            [clipped(gradient(weights, [row]), 1.1) for row in range(5)], axis=0
        )
        weights = weights - 2 * velocity
    found = trained("dp-sgd", epsilon=1e6, clip=1.1, lr=2.0, momentum=0.5, rounds=3)
    assert found == pytest.approx(weights, abs=0.01)


@pytest.mark.parametrize("name", ["dp-sgd", "dp-ridge"])
def test_noise_in_each_fab_adds_up_over_the_fabs(name):
    at_server, in_fabs = (toy.fit(method(name), noise_at=site).ledger for site in ("server", "client"))
    assert {mechanism.noise_at for mechanism in in_fabs.mechanisms} == {"client"}
    assert in_fabs.exchanges[-1].noise_std == pytest.approx(math.sqrt(6) * at_server.exchanges[-1].noise_std)


@given(
    st.lists(st.integers(1, 12), min_size=1, max_size=5), st.integers(0, 99), st.sampled_from([0.1, 1.0, 9.0])
)
def test_ridge_is_the_pooled_solution_at_any_skew(sizes, seed, penalty):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(sum(sizes), 4)), np.sort(rng.integers(3, size=sum(sizes)))
    pooled = Ridge(penalty).fit(x, np.eye(3)[y])
    found = trained("ridge", toy.roster_of(with_intercept(x), y, sizes, 3), penalty=penalty, balanced=False)
    assert found == pytest.approx(np.c_[pooled.coef_, pooled.intercept_], abs=1e-4)


def test_ridge_is_the_pooled_solution_on_wide_sparse_features():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(40, 300)) * (rng.random((40, 300)) < 0.03), rng.integers(3, size=40)
    pooled = Ridge(1.0).fit(x, np.eye(3)[y])
    found = trained("ridge", toy.roster_of(with_intercept(x), y, (9, 31), 3), balanced=False)
    assert found == pytest.approx(np.c_[pooled.coef_, pooled.intercept_], abs=1e-4)


def test_balanced_ridge_is_ridge_on_equally_common_classes():
    # The classes share one covariance, and the first is there three times over.
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(3, 1, 4)) + rng.normal(size=(10, 4))).reshape(30, 4)
    y, rows = np.arange(3).repeat(10), [*range(10), *range(10), *range(30)]
    even = Ridge(2 * 30 / 50).fit(x, np.eye(3)[y])
    found = trained("ridge", toy.roster_of(with_intercept(x[rows]), y[rows], (13, 37), 3), penalty=2.0)
    assert found == pytest.approx(np.c_[even.coef_, even.intercept_], abs=1e-5)


def test_ridge_sends_one_triangle_and_stays_federated():
    # The first client has as many records as the triangle has entries.
    ledger = toy.fit(method("ridge"), toy.roster((21, 5), features=6)).ledger
    assert (ledger.track, len(ledger.releases), ledger.bytes) == ("federated", 1, 2 * 4 * (21 + 3 * 6))


@pytest.mark.parametrize(("features", "params"), [(8193, {}), (4, {"penalty": 0.0})])
def test_ridge_refuses_what_it_cannot_solve(features, params):
    with pytest.raises(rfb.BenchError, match=r"at most 8,192|above 0"):
        trained("ridge", toy.roster(features=features), **params)


def test_dp_ridge_steps_along_clipped_residuals_of_centred_records():
    centre, shares, slopes = X[:, :2].mean(0), np.array([0.2, 0.4, 0.4]), np.zeros((3, 2))
    centred = X[:, :2] - centre
    centred /= np.linalg.norm(centred, axis=1, keepdims=True)
    for _ in range(2):
        residuals = np.eye(3)[Y] - shares - centred @ slopes.T
        slopes += (
            4
            / 0.8
            * np.mean([clipped(np.outer(*pair), 0.8) for pair in zip(residuals, centred, strict=True)], 0)
        )
    many = toy.roster_of(np.tile(X, (40, 1)), np.tile(Y, 40), (80, 120), 3)
    found = trained("dp-ridge", many, epsilon=1e6, rounds=2, clip=0.8, balanced=False)
    intercepts = shares * math.sqrt(1 - centre @ centre) - slopes @ centre
    assert found == pytest.approx(np.c_[slopes, intercepts], abs=5e-3)


@pytest.mark.parametrize("params", [{"clip": 0.0}, {"score_noise": -1.0}])
def test_dp_ridge_refuses_steps_that_make_no_sense(params):
    with pytest.raises(rfb.BenchError, match="clip must be above 0 and score_noise"):
        trained("dp-ridge", **params)


def test_james_stein_shrinks_by_the_share_of_noise():
    release = torch.tensor([4.0, 5.0])
    assert shrunk(release, 1, 2.5).tolist() == pytest.approx([1 + 0.8 * 3, 1 + 0.8 * 4])
    assert shrunk(release, 1, 99).tolist() == [1, 1]


def test_dp_centroids_releases_unit_tables_with_equal_weights():
    # The smoothed centroids are [[1/2, 0], [0, 1/2], [0, 0]] and [[0, 0], [0.3, 0.4], [0.8/3, 1.6/3]].
    first = np.array([[1, 0], [0, 1], [0, 0]])
    second = np.array([[0, 0], [0.3**2, 0.4**2], [(0.8 / 3) ** 2, (1.6 / 3) ** 2]]) / [1.7 / 3, 2.8 / 3]
    _, [(call, table)] = tapped(
        "dp-centroids", epsilon=1e6, rounds=1, smoothing=1.0, power=1.0, sharpness=1.0
    )
    assert call.release.gaussian.nonnegative
    assert table.numpy() == pytest.approx(
        (first / math.sqrt(2) + second / np.linalg.norm(second)) / 2, abs=2e-3
    )


def test_posterior_is_bayes_rule_over_a_words_classes():
    table, variance, sizes = np.array([[0.5], [0.2]]), 0.09, np.array([0.6, 0.3])
    cells = [size * np.eye(2)[:, [label]] for label in range(2) for size in sizes]
    priors = [0.25 / 2 / size**2 for _ in range(2) for size in sizes]
    joint = np.array([*priors, 1]) * [np.exp(-np.sum((table - c) ** 2) / 2 / variance) for c in [*cells, 0]]
    found = posterior(torch.tensor(table / variance), torch.full((2, 1), 1 / variance), torch.tensor(sizes))
    assert found.flatten().numpy() == pytest.approx(joint[:4] / joint.sum(), rel=1e-5)


@pytest.mark.parametrize(("name", "epsilon"), [("dp-centroids", 8), ("dp-ridge", 3.56), ("dp-sgd", 3.56)])
def test_private_methods_learn_words_that_they_were_not_told(name, epsilon):
    rng = np.random.default_rng(0)
    words, y = rng.permutation(40)[:4], rng.integers(4, size=600)
    x = with_intercept((np.eye(40)[words[y]] + np.eye(40)[rng.integers(40, size=600)]) / math.sqrt(2))
    weights = trained(name, toy.roster_of(x, y, (50,) * 12, 4), epsilon=epsilon)
    assert weights[:, :-1].argmax(1).tolist() == words.tolist()


def test_majority_counts_records_and_not_clients():
    weights = trained("majority", toy.roster_of(X, [0, 0, 2, 2, 2], (1, 1, 3), 3))
    assert (X @ weights.T).argmax(1).tolist() == [2] * 5


def worded(label_names):
    texts = [f"Report {index}" for index in range(len(label_names))]
    return Roster.of(
        Task(label_names, texts, np.arange(len(texts)), (len(texts),), {}), rfb.featurizer("hashed:512")
    )


def test_zero_shot_reads_the_descriptions_and_no_record():
    descriptions = tomllib.loads(
        (resources.files("rca_fab_bench.baselines") / "descriptions.toml").read_text("utf-8")
    )
    roster = worded(rfb.LABELS)
    run = toy.fit(method("zero-shot"), roster)
    scores = (
        roster.facts.featurizer([descriptions[label][0] for label in rfb.LABELS]) @ run.models[0].numpy().T
    )
    assert scores.argmax(1).tolist() == list(range(8))
    assert not run.ledger.exchanges


def test_zero_shot_falls_back_on_label_names():
    roster = worded(("loose_cable", "contamination", "Software bug"))
    scores = roster.facts.featurizer(["a bug", "the cable", "contamination"]) @ trained("zero-shot", roster).T
    assert scores.argmax(1).tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    ("name", "params"), [("ridge", {"penalty": 1e6}), ("dp-ridge", {"score_noise": 0.0, "balanced": False})]
)
def test_prior_is_where_the_slopes_stay_without_evidence(name, params):
    roster = worded(rfb.LABELS)
    expected, found = 2 * trained("zero-shot", roster), trained(name, roster, prior=2.0, **params)
    assert (found - found.mean(0))[:, :-1] == pytest.approx((expected - expected.mean(0))[:, :-1], abs=1e-4)


@pytest.mark.parametrize("name", PRIVATE)
@pytest.mark.parametrize("epsilon", [0.1, 3.56, 50])
def test_private_methods_spend_their_epsilon_and_no_more(name, epsilon):
    ledger = toy.fit(method(name), epsilon=epsilon, rounds=3).ledger
    assert ledger.track == PRIVATE[name]
    assert 0.999 * epsilon < exact_epsilon(ledger.mechanisms) <= epsilon


@pytest.mark.parametrize("name", [*OPEN, *PRIVATE])
@pytest.mark.parametrize(
    ("sizes", "classes", "width"), [((1, 40, 7), 5, 64), ((3,), 2, 2), ((9, 9), 30, 300)]
)
def test_any_shape_gives_finite_weights(name, sizes, classes, width):
    # The last class has no records, and the first record no words.
    features, count = rfb.featurizer(f"hashed:{width}"), sum(sizes)
    texts = [f"word{row % 4} other{row}" * bool(row) for row in range(count)]
    names = tuple(f"class{label}" for label in range(classes))
    roster = Roster.of(Task(names, texts, np.arange(count) % (classes - 1), sizes, {}), features)
    weights = trained(name, roster)
    assert weights.shape == (classes, width)
    assert np.isfinite(weights).all()
    if name == "ridge":
        assert classes - 1 not in (roster.x @ weights.T).argmax(1)


@pytest.mark.parametrize("name", [*OPEN, *PRIVATE])
def test_a_copy_of_the_file_runs_from_elsewhere(name, tmp_path):
    source = (resources.files("rca_fab_bench.baselines") / f"{name.replace('-', '_')}.py").read_bytes()
    copy, roster = from_files(MethodFiles(source, str(tmp_path / "copy.py"))), worded(rfb.LABELS)
    assert np.array_equal(toy.model(copy.function, roster), trained(name, roster))

"""Reweighted features, and the learners for real reports that are built on them."""

import dataclasses

import numpy as np
import pytest
import torch
import toy
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

import rca_fab_bench as rfb
from rca_fab_bench.baselines import tfidf
from rca_fab_bench.baselines.ditto import ditto
from rca_fab_bench.baselines.dp_tfidf import dp_tfidf
from rca_fab_bench.baselines.fedavg import fedavg
from rca_fab_bench.baselines.fine_tuned import fine_tuned
from rca_fab_bench.baselines.site_dp_tfidf import site_dp_tfidf
from rca_fab_bench.baselines.site_term import site_term
from rca_fab_bench.federation.roster import Roster
from rca_fab_bench.runtimes import loop
from rca_fab_bench.runtimes.run import Run
from rca_fab_bench.runtimes.scheduler import execute
from rca_fab_bench.tasks.task import Task


def reports(sizes, classes=3, seed=0, skew=0.0):
    """Each has six words of no class, and two that are of its own class four times in five."""
    rng, count = np.random.default_rng(seed), sum(sizes)
    favourites = np.repeat(np.arange(len(sizes)) % classes, sizes)
    y = np.where(rng.random(count) < skew, favourites, rng.integers(classes, size=count))
    clues = np.where(rng.random((count, 2)) < 0.8, y[:, None], rng.integers(classes, size=(count, 2)))
    texts = [
        " ".join(
            rng.permutation(
                [*(f"w{n}" for n in rng.integers(40, size=6)), *(f"{c}c{rng.integers(3)}" for c in own)]
            )
        )
        for own in clues
    ]
    task = Task(tuple(map(str, range(classes))), texts, y, tuple(sizes), {})
    return Roster.of(task, rfb.featurizer("sparse:4096"))


def accuracy(model, classes=3):
    fresh = reports([600], classes, seed=1)
    return (model.scores(fresh.x).argmax(1) == fresh.y).mean()


@given(st.sets(st.integers(0, 4094), max_size=2000), st.sampled_from([0, 0.5, 1]))
def test_reweighting_equals_the_dense_formula(columns, power):
    roster, columns = reports([5]), sorted(columns | {7})
    scale = np.arange(1.0, len(columns) + 1)
    [x] = toy.model(
        lambda fed: fed.reweighted(columns, scale, power=power, intercept=0.5).gather(
            lambda client: client.x
        ),
        roster,
    )
    kept = roster.x.toarray()[:, columns]
    expected = np.c_[normalize((kept > 0) * kept**power * scale), [0.5] * 5]
    np.testing.assert_allclose(x.to_dense(), expected, atol=1e-6)


@pytest.mark.parametrize("columns", [[2, 1], [1, 1], [-1], [4095], [0.5]])
def test_bad_columns_are_refused(columns):
    with pytest.raises(rfb.MethodError, match="integers that ascend"):
        toy.fit(lambda fed: fed.reweighted(columns), reports([5]))


def test_a_reweighting_is_charged_once_and_a_sum_by_the_columns_that_it_fills():
    roster = reports([4, 9])

    def method(fed):
        terms = fed.reweighted(np.arange(0, 4000, 2), np.ones(2000))
        return [terms.record_mean(tfidf.class_sums) for _ in range(2)]

    filled = sum(1 + np.count_nonzero(x[:, 0:4000:2].sum(0)) for x in np.split(roster.x.toarray(), [4]))
    first, second = toy.fit(method, roster).ledger.exchanges
    assert (first.bytes_down, second.bytes_down) == (2 * 2000 * 8, 0)
    assert first.bytes_up == second.bytes_up == filled * (3 * 4 + 8)


def changes_the_features(record, weights):
    outer = record.outer(record.one_hot)
    return rfb.Outer(outer.left, outer.right * 2)


RECORD_FUNCTIONS = {
    "gradient": lambda record, weights: tfidf.loss_and_gradient(record, weights),
    "random": lambda record, weights: {
        "a": record.outer(record.normal(2)),
        "b": record.dot(weights[0]),
        "c": 1.0,
    },
    "reads x": lambda record, weights: record.x,
    "changes the features": changes_the_features,
    "weights of its own": lambda record, weights: record.dot(weights * record.y),
}


@pytest.mark.parametrize("options", [{}, {"nonnegative": True}, {"sample_rate": 0.5}, {"noise_at": "client"}])
@pytest.mark.parametrize("name", RECORD_FUNCTIONS)
def test_sparse_records_in_bulk_equal_the_loop(name, options, monkeypatch):
    function, roster = rfb.batched(RECORD_FUNCTIONS[name]), reports([7, 1, 12])

    def method(fed):
        weights, private = (
            fed.normal(3, fed.n_features),
            {"clip": 0.7, "noise_multiplier": 0.01, "unit": "record"},
        )
        return [
            part.private_mean(function, weights, **private, **options) for part in (fed, fed.select([2, 0]))
        ]

    slow, quick = (Run(method, {}, roster, 0, batching=batching) for batching in (False, True))
    execute([slow])
    if name in ("gradient", "random"):
        monkeypatch.delattr(loop, "visit")
    execute([quick])
    torch.testing.assert_close(quick.models, slow.models)
    assert dataclasses.asdict(quick.ledger) == dataclasses.asdict(slow.ledger)


@pytest.mark.parametrize("sizes", [[300], [1, 200, 99], [3] * 100])
def test_sums_alone_reach_scikit_learns_pooled_optimum(sizes):
    roster = reports([300])
    facts = dataclasses.replace(roster.facts, sizes=tuple(sizes), names=tuple(map(str, range(len(sizes)))))
    run = toy.fit(tfidf.tfidf, dataclasses.replace(roster, facts=facts), rounds=30)
    [model] = run.models
    x = model.reweighting(roster.x)[:, :-1]
    pooled = LogisticRegression(C=1 / tfidf.PENALTY, tol=1e-8, max_iter=1000).fit(x, roster.y)
    np.testing.assert_allclose(
        special.softmax(model.scores(roster.x), 1), pooled.predict_proba(x), atol=0.005
    )
    assert (len(run.ledger.releases), run.ledger.track) == (30, "federated")
    assert len(sizes) == 1 or run.ledger.server_saw == "sums"


def test_only_terms_of_two_or_more_records_are_kept():
    roster = reports([10, 20])
    kept = toy.model(tfidf.tfidf, roster).reweighting.columns
    assert kept.tolist() == np.flatnonzero((roster.x.toarray()[:, :-1] > 0).sum(0) >= 2).tolist()


@pytest.mark.parametrize(
    ("method", "sizes", "classes"),
    [
        (tfidf.tfidf, [50] * 4, 2),
        (tfidf.tfidf, [500] * 8, 100),
        (dp_tfidf, [500] * 4, 3),
        (site_dp_tfidf, [20] * 100, 3),
    ],
)
def test_the_clues_are_learnt(method, sizes, classes):
    assert accuracy(toy.model(method, reports(sizes, classes)), classes) > 0.75


@pytest.mark.parametrize("method", [tfidf.tfidf, dp_tfidf, site_dp_tfidf, site_term, fine_tuned])
@pytest.mark.parametrize("texts", [["", "", ""], ["a", "b", "c"], ["same", "same", "same"]])
def test_records_that_say_nothing_give_a_finite_model(method, texts):
    roster = Roster.of(
        Task(("x", "y", "z"), texts, np.zeros(3, int), (1, 2), {}), rfb.featurizer("sparse:64")
    )
    assert all(np.isfinite(model.scores(roster.x)).all() for model in toy.fit(method, roster).models)


@pytest.mark.parametrize(
    ("method", "unit"), [("dp-tfidf", "record"), ("site-dp-tfidf", "client"), ("fine-tuned", "record")]
)
def test_the_budget_is_spent_and_not_passed(method, unit):
    privacy = rfb.run(method, params={"epsilon": 3}, seeds=1).privacy
    assert privacy.unit == unit
    assert 2.999 < privacy.epsilon <= 3


def test_a_site_term_makes_the_expected_class_counts_the_sites_own():
    roster = reports([80] * 3, skew=0.7)
    _, *own = toy.fit(site_term, roster, pull=1e-6, penalty=20.0).models
    for site, model in enumerate(own):
        rows = roster.rows(site)
        expected = special.softmax(model.scores(roster.x[rows]), 1).sum(0)
        np.testing.assert_allclose(expected, np.bincount(roster.y[rows]), atol=0.1)


def test_fine_tuning_ends_where_the_sites_gradient_balances_the_pull():
    roster = reports([30, 40], skew=0.5)
    _, _, model = toy.fit(fine_tuned, roster, pull=2.0).models
    x, y = roster.x[30:], roster.y[30:]
    gradient = (special.softmax(model.scores(x), 1) - np.eye(3)[y]).T @ model.reweighting(x)
    assert sparse.issparse(model.offset) and abs(gradient).max() > 0.1
    np.testing.assert_allclose(2 * model.offset.toarray(), -gradient, atol=0.01)


def test_ditto_pulls_each_own_model_towards_the_shared_one():
    roster = toy.roster((5, 5))
    start, first = (toy.model(fedavg, roster, rounds=n, epochs=1) for n in (0, 1))
    _, own, _ = toy.fit(ditto, roster, rounds=2, epochs=1, pull=0.3).models
    x, y = (each[:5] for each in toy.tensors(roster))

    def gradient(weights):
        return ((x @ weights.T).softmax(1) - torch.eye(3)[y]).T @ x / 5

    expected = start - 0.5 * gradient(start)
    torch.testing.assert_close(own, expected - 0.5 * (gradient(expected) + 0.3 * (expected - first)))


def test_an_offset_needs_a_shared_linear_model():
    with pytest.raises(rfb.MethodError, match=r"fed\.linear"):
        toy.fit(lambda fed: fed.local(lambda client: rfb.Offset(np.zeros((3, 4)))))

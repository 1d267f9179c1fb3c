"""Sparse features give what their dense form does, in memory that follows the non-zeros."""

import dataclasses
import tracemalloc
from importlib.metadata import entry_points

import numpy as np
import pytest
import torch
from scipy import sparse
from torch.profiler import profile
from toy import fit, model, roster

import rca_fab_bench as rfb
from rca_fab_bench.baselines.dp_sgd import gradient

SIZES = (5, 1, 9, 5)
DENSE = roster(SIZES, features=40)
DENSE.x[DENSE.x < 1] = 0
SPARSE = dataclasses.replace(DENSE, x=sparse.csr_array(DENSE.x))
TEXTS = [f"haze after etch {row % 7} in lot {row}" for row in range(sum(SIZES))]
SHORT = {
    "fedavg": {"rounds": 2},
    "local": {"epochs": 2},
    "centralized": {"epochs": 2},
    "dp-sgd": {"rounds": 2},
    "dp-fedavg": {"rounds": 2},
    "dp-fedavg-adaptive": {"rounds": 2},
    "fedprox": {"rounds": 2},
    "scaffold": {"rounds": 2},
    "majority": {},
    "zero-shot": {},
    "ridge": {},
    "dp-ridge": {"rounds": 1},
    "dp-centroids": {"rounds": 1},
}


def with_features(name):
    features = rfb.featurizer(name)
    facts = dataclasses.replace(DENSE.facts, featurizer=features, n_features=features.width)
    return dataclasses.replace(DENSE, facts=facts, texts=TEXTS, x=features(TEXTS))


@pytest.mark.parametrize("method", SHORT)
def test_a_baseline_gives_the_weights_that_it_does_on_dense_features(method):
    function = next(iter(entry_points(group="rca_fab_bench.methods", name=method))).load()
    found, expected = (
        fit(function, with_features(f"{kind}:64"), **SHORT[method]) for kind in ("sparse", "hashed")
    )
    torch.testing.assert_close(found.models, expected.models, atol=1e-4, rtol=1e-3)
    assert found.ledger.track == expected.ledger.track


def test_a_run_scores_as_it_does_on_dense_features():
    found, expected = (
        rfb.run("fedavg", params={"rounds": 1}, features=f"{kind}:512", seeds=1)
        for kind in ("sparse", "hashed")
    )
    assert found.scores["test_id"].accuracy == expected.scores["test_id"].accuracy


def outer(record):
    return rfb.Outer(record.one_hot - 0.25, record.x)


MESSAGES = {
    "row": ("record", lambda record: record.x),
    "outer": ("record", outer),
    "outer, left": ("record", lambda record: rfb.Outer(record.x, record.one_hot - 0.25)),
    "outer, both": ("record", lambda record: rfb.Outer(record.x, record.x)),
    "mixed": ("record", lambda record: {"a": outer(record), "b": -record.x, "c": record.one_hot}),
    "sum": ("client", lambda client: client.x.sum(0)),
    "client's outer": ("client", lambda client: rfb.Outer(client.one_hot.sum(0), client.x.sum(0))),
}


@pytest.mark.parametrize(
    "mechanism", [{}, {"nonnegative": True}, {"sample_rate": 0.5}, {"noise_at": "client"}], ids=str
)
@pytest.mark.parametrize("name", MESSAGES)
def test_a_private_mean_of_sparse_messages_is_that_of_the_dense_ones(name, mechanism):
    unit, function = MESSAGES[name]

    def release(fed):
        return fed.private_mean(function, clip=2, noise_multiplier=0.1, unit=unit, **mechanism)

    torch.testing.assert_close(model(release, SPARSE), model(release, DENSE))


@pytest.mark.parametrize("name", ["sum", "client's outer"])
@pytest.mark.parametrize("call", ["mean", "gather"])
def test_plain_sparse_messages_are_the_dense_ones(call, name):
    found, expected = (model(lambda fed: getattr(fed, call)(MESSAGES[name][1]), on) for on in (SPARSE, DENSE))
    torch.testing.assert_close(found, expected, check_layout=False)


def test_a_site_pays_for_the_cells_that_its_records_fill():
    def bytes_up(name, **mechanism):
        unit, function = MESSAGES[name]
        release = {"clip": 1, "noise_multiplier": 1, "unit": unit, **mechanism}
        return fit(lambda fed: fed.private_mean(function, **release), SPARSE).ledger.bytes_up

    columns = sum(DENSE.x[DENSE.rows(site)].any(0).sum() for site in range(4))
    assert bytes_up("row") == bytes_up("sum") == columns * (4 + 8)
    assert bytes_up("outer") == bytes_up("outer, left") == bytes_up("client's outer") == columns * (3 * 4 + 8)
    # A site's own noise fills every cell.
    assert bytes_up("outer", noise_at="client") == 4 * 3 * 40 * 4
    assert bytes_up("row", noise_at="client") == bytes_up("sum", noise_at="client") == 4 * 40 * 4


def test_a_product_of_sparse_factors_warns_of_nothing(recwarn):
    torch.set_warn_always(True)
    try:
        private = {"clip": 1, "noise_multiplier": 1, "unit": "record"}
        fit(
            lambda fed: [fed.private_mean(MESSAGES[name][1], **private) for name in ("outer", "outer, both")],
            SPARSE,
        )
    finally:
        torch.set_warn_always(False)
    assert not [each.message for each in recwarn]


def test_a_module_trains_on_sparse_rows():
    def method(fed):
        network = torch.nn.Sequential(torch.nn.Linear(40, 5), torch.nn.Tanh(), torch.nn.Linear(5, 3))
        return fed.mean(lambda client, sent: rfb.local_sgd(client, sent, epochs=2, batch_size=4), network)

    torch.testing.assert_close(model(method, SPARSE).state_dict(), model(method, DENSE).state_dict())


WIDE = 2**20
PRIVATE = {"clip": 1, "noise_multiplier": 1}
CALLS = {
    "mean": lambda fed, weights: fed.mean(MESSAGES["sum"][1]),
    "gather": lambda fed, weights: fed.gather(MESSAGES["sum"][1]),
    "client-level": lambda fed, weights: fed.private_mean(MESSAGES["sum"][1], **PRIVATE),
    "record-level": lambda fed, weights: fed.private_mean(lambda record: record.x, unit="record", **PRIVATE),
    "dp-sgd": lambda fed, weights: fed.private_mean(gradient, weights, unit="record", **PRIVATE),
    "local_sgd": lambda fed, weights: fed.pooled(lambda client: rfb.local_sgd(client, weights, epochs=1)),
}


@pytest.mark.parametrize("call", CALLS)
def test_memory_follows_the_non_zeros(call):
    """Counted in dense rows of 4 MB, of which the 40 sites' 80 records would need 40 or more."""
    few = roster((2,) * 40, features=5, classes=2)
    x = sparse.csr_array((few.x.ravel(), 2000 * np.arange(400), 5 * np.arange(81)), (80, WIDE))
    on = dataclasses.replace(few, x=x, facts=dataclasses.replace(few.facts, n_features=WIDE))
    weights = torch.zeros(2, WIDE)
    with profile(profile_memory=True) as torchs:
        tracemalloc.start()
        try:
            fit(lambda fed: CALLS[call](fed, weights), on)
            numpys_peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    allocated = sum(max(0, event.self_cpu_memory_usage) for event in torchs.events())
    assert (allocated + numpys_peak) / (4 * WIDE) < (1 if call in ("mean", "gather") else 25)


def test_the_widest_features_give_the_weights_of_their_filled_columns_alone():
    wide = with_features(f"sparse:{WIDE}")
    columns = np.unique(wide.x.indices)
    facts = dataclasses.replace(wide.facts, n_features=len(columns))
    narrow = dataclasses.replace(wide, facts=facts, x=wide.x[:, columns].toarray())

    def method(fed):
        start = torch.zeros(fed.n_classes, fed.n_features)
        weights = fed.mean(lambda client, sent: rfb.local_sgd(client, sent, epochs=2), start)
        return weights - fed.private_mean(gradient, weights, clip=0.3, noise_multiplier=0, unit="record")

    found = model(method, wide)
    torch.testing.assert_close(found[:, columns], model(method, narrow))
    assert found.count_nonzero() == found[:, columns].count_nonzero()


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("batch_size", "proximal"), [(1, 0.0), (4, 0.0), (4, 0.3), (100, 0.3)])
def test_skipping_zeros_gives_the_weights_of_a_plain_torch_loop(layout, batch_size, proximal):
    dense = roster(SIZES, features=600)
    dense.x[dense.x < 1.8] = dense.x[7] = 0
    start, correction = torch.randn(2, 3, 600, generator=torch.Generator().manual_seed(0)) / 10

    def skipping(client):
        rule = {
            "batch_size": batch_size,
            "proximal": proximal,
            "correction": correction if proximal else None,
        }
        trained = rfb.local_sgd(client, start, epochs=3, lr=0.1, **rule)
        assert "x" not in vars(client)
        return trained

    def by_hand(client):
        weights = start.clone().requires_grad_()
        for x, y in client.batches(batch_size, 3):
            loss = torch.nn.functional.cross_entropy(x @ weights.T, y)
            if proximal:
                loss = loss + (proximal / 2 * (weights - start).square() + correction * weights).sum()
            weights.data -= 0.1 * torch.autograd.grad(loss, weights)[0]
        return weights.detach()

    found = model(lambda fed: fed.gather(skipping), dataclasses.replace(dense, x=layout(dense.x)))
    torch.testing.assert_close(found, model(lambda fed: fed.gather(by_hand), dense))


def test_local_sgd_sees_a_change_to_the_features_and_the_next_call_does_not():
    def without_features(client):
        client.x.mul_(0)
        return rfb.local_sgd(client, torch.zeros(3, 1024), epochs=1)

    def method(fed):
        return fed.mean(without_features), fed.mean(lambda client: client.x[:, -1].mean())

    weights, intercept = model(method, with_features("hashed:1024"))
    assert not weights.any()
    assert intercept.item() == pytest.approx(1)

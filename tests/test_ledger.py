"""Track and bytes follow from what passes, whatever the method says of itself."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import toy
from torch import nn

import rca_fab_bench as rfb

PRIVATE = {"clip": 1, "noise_multiplier": 1}
WEIGHTS = torch.zeros(10)
x = torch.zeros(1000)  # It shares its name with an attribute of the client.


def mean_x(client):
    return client.x.mean(0)


def record_x(record):
    return record.x


@pytest.mark.parametrize(
    ("method", "track"),
    [
        (lambda fed: None, "local"),
        (lambda fed: fed.local(mean_x), "local"),
        (lambda fed: fed.mean(mean_x), "federated"),
        (lambda fed: fed.gather(mean_x), "federated"),
        (lambda fed: fed.gather(lambda client: set(client.texts[0].split())), "federated"),
        (lambda fed: fed.gather(lambda client: tuple(torch.arange(50.0).topk(20))), "federated"),
        (lambda fed: fed.gather(lambda client, rank: torch.ones(rank, 4), rank=20), "federated"),
        (lambda fed: fed.private_mean(mean_x, **PRIVATE), "client-dp"),
        (lambda fed: fed.private_mean(record_x, unit="record", **PRIVATE), "record-dp"),
        (
            lambda fed: [
                fed.private_mean(record_x, unit="record", **PRIVATE),
                fed.private_mean(mean_x, **PRIVATE),
            ],
            "record-dp",
        ),
        (lambda fed: fed.private_mean(mean_x, clip=1, noise_multiplier=0), "federated"),
        (
            lambda fed: [fed.mean(lambda client: client.one_hot.sum(0)), fed.private_mean(mean_x, **PRIVATE)],
            "federated",
        ),
        (lambda fed: [fed.private_mean(mean_x, **PRIVATE), fed.local(mean_x)][1], "client-dp"),
        (lambda fed: [fed.pooled(mean_x), fed.private_mean(mean_x, **PRIVATE)], "centralized"),
        (lambda fed: fed.gather(lambda client: (client.x, client.y)), "centralized"),
        (lambda fed: fed.gather(rfb.batched(lambda client: client.x.T)), "centralized"),
        (lambda fed: fed.gather(lambda client: client.x.tolist()), "centralized"),
        (lambda fed: fed.gather(lambda client: client.texts[:3]), "centralized"),
        (lambda fed: fed.gather(lambda client: "\n".join(client.texts)), "centralized"),
        (lambda fed: fed.gather(lambda client: set(client.texts)), "centralized"),
        (lambda fed: fed.gather(lambda client: client), "centralized"),
        (lambda fed: fed.mean(lambda client: client.x, client_weights=[1, 0]), "centralized"),
    ],
)
def test_track(method, track):
    assert toy.fit(method, toy.roster((20, 20))).ledger.track == track


def test_a_very_short_text_in_a_messages_key_is_no_quotation():
    roster = toy.roster((2, 2))
    roster.texts[0] = "."
    assert toy.fit(lambda fed: fed.mean(lambda client: {"w.delta": 0.0}), roster).ledger.track == "federated"


def closure(weights):
    return lambda client: weights


def through(helper):
    return lambda client: helper(client)


def from_state(state):
    return lambda client: state.weights


@pytest.mark.parametrize(
    ("method", "per_client"),
    [
        (lambda fed: fed.mean(lambda client, w: w, WEIGHTS), 80),
        (lambda fed: fed.mean(lambda client, w, lr: w, w=WEIGHTS, lr=0.1), 80),
        (lambda fed: fed.mean(lambda client, w: w, w=WEIGHTS.tolist()), 80),
        (lambda fed: fed.mean(lambda client, w: w.half(), WEIGHTS), 60),
        (lambda fed: fed.mean(lambda client, w: w, np.zeros(10)), 160),
        (lambda fed: fed.mean(lambda client, network: network, nn.Linear(4, 2)), 80),
        (lambda fed: fed.mean(lambda client: WEIGHTS), 80),
        (lambda fed: fed.mean(closure(torch.zeros(10))), 80),
        (lambda fed: fed.mean(functools.partial(lambda client, w: w, w=WEIGHTS)), 80),
        (lambda fed: fed.mean(through(closure(torch.zeros(10)))), 80),
        (lambda fed: fed.mean(from_state(SimpleNamespace(weights=torch.zeros(10)))), 80),
        (lambda fed: fed.mean(lambda client: sum(WEIGHTS for _ in range(2))), 80),
        (lambda fed: fed.mean(mean_x), 16),
        (lambda fed: fed.gather(lambda client: "né"), 3),
        (lambda fed: fed.local(lambda client, w: w, WEIGHTS), 40),
        (lambda fed: fed.private_mean(lambda r: rfb.Outer(r.one_hot, r.x), unit="record", **PRIVATE), 48),
    ],
)
def test_bytes(method, per_client):
    assert toy.fit(method).ledger.bytes == 6 * per_client


def test_pooling_costs_the_texts_once():
    run = toy.fit(lambda fed: [fed.pooled(mean_x), fed.pooled(mean_x)], toy.roster((1, 1)))
    assert run.ledger.bytes == 2 * len("the report numbered 0.")


def test_the_mean_is_weighted_by_size_and_keeps_the_messages_form():
    roster = toy.roster_of([[4.0], [0.0], [0.0], [0.0]], [0, 0, 0, 0], (1, 3), 2)
    mean = toy.model(lambda fed: fed.mean(lambda c: {"a": (c.x.mean(0).numpy(), None), "b": c.index}), roster)
    assert isinstance(mean["a"][0], np.ndarray)
    assert mean == {"a": (1, None), "b": 0.75}


@pytest.mark.parametrize(
    "bad",
    [
        torch.tensor([np.nan]),
        torch.tensor([np.inf]),
        torch.ones(2),
    ],
)
def test_a_bad_message_to_a_plain_mean_is_a_clear_error(bad):
    with pytest.raises(rfb.MethodError, match=r"(?s)test_ledger.py:\d+.*(client|number) 4"):
        toy.fit(lambda fed: fed.mean(lambda client, bad: bad if client.index == 4 else torch.ones(1), bad))


def test_the_server_cannot_catch_a_clients_exception():
    def fail(client):
        raise KeyError(client.texts[0])

    def method(fed):
        try:
            fed.private_mean(fail, **PRIVATE)
        except Exception as error:
            return str(error)

    with pytest.raises(rfb.MethodError, match=r"(?s)test_ledger.py:\d+, in fail: KeyError.*raise KeyError"):
        toy.fit(method)

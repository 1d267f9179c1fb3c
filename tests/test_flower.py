import socket
import sys

import pytest
import torch
from torch import nn
from toy import fit, model, roster

import rca_fab_bench as rfb
from rca_fab_bench.baselines.fedavg import fedavg

current = pytest.importorskip("flwr.serverapp.strategy")
classic = pytest.importorskip("flwr.server.strategy")

UNEQUAL = roster(sizes=(5, 9, 3, 12, 7, 4, 6))


@rfb.batched
def train(client, weights):
    return rfb.local_sgd(client, weights, epochs=2)


def with_flower(strategy, function=train, rounds=12):
    return lambda fed: rfb.run_flower(fed, strategy, function, rfb.initial_weights(fed), rounds=rounds)


@pytest.mark.parametrize("api", [current, classic])
def test_flowers_fedavg_gives_our_weights_and_bytes_without_a_socket_or_ray(api, monkeypatch):
    monkeypatch.setattr(socket, "socket", None)
    theirs, ours = fit(with_flower(api.FedAvg()), UNEQUAL), fit(fedavg, UNEQUAL)
    torch.testing.assert_close(theirs.models[0], ours.models[0])
    assert (theirs.ledger.track, theirs.ledger.bytes) == ("federated", ours.ledger.bytes)
    assert "ray" not in sys.modules


@pytest.mark.parametrize("api", [current, classic])
def test_the_strategy_does_the_aggregating(api):
    def median(fed):
        return torch.stack(fed.gather(train, rfb.initial_weights(fed))).median(0).values

    torch.testing.assert_close(model(with_flower(api.FedMedian(), rounds=1), UNEQUAL), model(median, UNEQUAL))


def test_a_module_matches_our_mean():
    def network(fed):
        return nn.Sequential(nn.Linear(fed.n_features, 5), nn.ReLU(), nn.Linear(5, fed.n_classes))

    ours = model(lambda fed: fed.mean(train, network(fed)), UNEQUAL)
    theirs = model(lambda fed: rfb.run_flower(fed, current.FedAvg(), train, network(fed), rounds=1), UNEQUAL)
    torch.testing.assert_close(theirs.state_dict(), ours.state_dict())


def test_config_goes_to_the_clients_and_metrics_come_back():
    seen = []

    def client_rule(client, weights, config):
        return torch.full_like(weights, config["proximal-mu"] * config["server-round"]), {
            "index": client.index
        }

    def collect(replies, _):
        seen.append([reply["metrics"]["index"] for reply in replies])

    strategy = current.FedProx(proximal_mu=0.25, train_metrics_aggr_fn=collect)
    torch.testing.assert_close(model(with_flower(strategy, client_rule, rounds=3)), torch.full((3, 4), 0.75))
    assert seen == [[0, 1, 2, 3, 4, 5]] * 3


def test_a_strategy_that_samples_repeats_with_the_seed():
    first, again = (model(with_flower(current.FedAvg(fraction_train=0.5))) for _ in range(2))
    assert torch.equal(first, again)
    assert not torch.allclose(first, model(fedavg), atol=1e-3)


def test_telemetry_is_switched_off(monkeypatch):
    from flwr.supercore import telemetry

    monkeypatch.setattr(telemetry, "FLWR_TELEMETRY_ENABLED", "1")
    monkeypatch.setattr(socket, "socket", None)
    model(with_flower(current.FedAvg(), rounds=1))
    assert telemetry.FLWR_TELEMETRY_ENABLED == "0"


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        (current.FedAvg(min_available_nodes=7), "min_available_nodes is 7, but there are 6"),
        (classic.FedAvg(min_fit_clients=7, min_available_clients=7), "is 7, but there are 6"),
        ("fedavg", "needs a Flower strategy"),
    ],
)
def test_a_strategy_that_cannot_run_is_refused(strategy, message):
    with pytest.raises(rfb.MethodError, match=message):
        model(with_flower(strategy))

import socket
import sys

import numpy as np
import pytest
import torch
from torch import nn
from toy import fit, model, roster

import rca_fab_bench as rfb
from rca_fab_bench.baselines.fedavg import fedavg

current = pytest.importorskip("flwr.serverapp.strategy")
classic = pytest.importorskip("flwr.server.strategy")
common = pytest.importorskip("flwr.common")

APIS = pytest.mark.parametrize("api", [current, classic], ids=["current", "classic"])
UNEQUAL = roster(sizes=(5, 9, 3, 12, 7, 4, 6))


@rfb.batched
def train(client, weights):
    return rfb.local_sgd(client, weights, epochs=2)


def with_flower(strategy, function=train, rounds=12):
    return lambda fed: rfb.run_flower(fed, strategy, function, rfb.initial_weights(fed), rounds=rounds)


@APIS
def test_flowers_fedavg_gives_our_weights_and_bytes_without_a_socket_or_ray(api, monkeypatch):
    monkeypatch.setattr(socket, "socket", None)
    theirs, ours = fit(with_flower(api.FedAvg()), UNEQUAL), fit(fedavg, UNEQUAL)
    torch.testing.assert_close(theirs.models[0], ours.models[0])
    assert (theirs.ledger.track, theirs.ledger.bytes) == ("federated", ours.ledger.bytes)
    assert "ray" not in sys.modules


@APIS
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
        (classic.QFedAvg(), "QFedAvg needs an evaluate_fn"),
        (classic.DPFedAvgFixed(classic.FedAvg(), 6, 1.0), "deprecated DPFedAvgFixed"),
        (
            classic.FedAvg(initial_parameters=common.ndarrays_to_parameters([np.zeros((1, 4))])),
            r"initial_parameters, must be .*\[3, 4\]",
        ),
        ("fedavg", "needs a Flower strategy"),
    ],
)
def test_a_strategy_that_cannot_run_is_refused(strategy, message):
    with pytest.raises(rfb.MethodError, match=message):
        model(with_flower(strategy))


def normalized():
    return nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Linear(3, 3))


@pytest.mark.parametrize("api", [current, classic, "initial_parameters"])
def test_batch_norm_crosses_in_state_dict_order(api):
    start = normalized()
    if api == "initial_parameters":
        arrays = [tensor.numpy() for tensor in start.state_dict().values()]
        strategy = classic.FedAvg(initial_parameters=common.ndarrays_to_parameters(arrays))
    else:
        strategy = api.FedAvg()
    given = normalized() if api == "initial_parameters" else start
    theirs = model(lambda fed: rfb.run_flower(fed, strategy, train, given, rounds=2), UNEQUAL)
    ours = model(lambda fed: fed.mean(train, fed.mean(train, start)), UNEQUAL)
    torch.testing.assert_close(theirs.state_dict(), ours.state_dict())
    assert theirs[1].num_batches_tracked == 4 and given[1].num_batches_tracked == 0


@APIS
def test_frozen_parameters_cross_once_and_bfloat16_at_its_own_size(api):
    start = nn.Sequential(nn.Linear(4, 50).requires_grad_(False), nn.Linear(50, 3)).bfloat16()
    run = fit(lambda fed: rfb.run_flower(fed, api.FedAvg(), train, start, rounds=3), UNEQUAL)
    [trained] = run.models
    assert torch.equal(trained[0].weight, start[0].weight) and trained[1].weight.dtype == torch.bfloat16
    assert not torch.equal(trained[1].weight, start[1].weight)
    assert run.ledger.bytes == 7 * 2 * (250 + 3 * 2 * 153)


def test_metrics_may_be_strings_and_lists():
    def client_rule(client, weights):
        return weights, {"site": client.name, "losses": [torch.tensor(0.5), 2], "done": True}

    seen = []
    model(with_flower(classic.FedAvg(fit_metrics_aggregation_fn=seen.extend), client_rule, 1))
    assert seen[2] == (5, {"site": "fab2", "losses": [0.5, 2], "done": 1})
    strategy = current.FedAvg(train_metrics_aggr_fn=lambda replies, _: seen.extend(replies))
    model(with_flower(strategy, client_rule, 1))
    assert (seen[-1]["texts"]["site"], seen[-1]["metrics"]["losses"]) == ("fab5", [0.5, 2])
    model(with_flower(current.FedAvg(), client_rule, 1))


def step_by_index(client, weights):
    """An update of norm 0, 1, ... 5."""
    return weights + client.index / 12**0.5


@APIS
def test_client_side_clipping_clips(api):
    strategy = api.DifferentialPrivacyClientSideFixedClipping(api.FedAvg(), 0.0, 2.5, 6)
    found = model(with_flower(strategy, step_by_index, 1)) - model(rfb.initial_weights)
    torch.testing.assert_close(found, torch.full((3, 4), (1 + 2 + 3 * 2.5) / 6 / 12**0.5))


@APIS
def test_an_adaptive_clip_moves_as_it_does_when_flower_clips_at_the_server(api):
    found, expected = (
        wrapper(api.FedAvg(), 0.0, 6, initial_clipping_norm=0.5, clipped_count_stddev=1e-9)
        for wrapper in (
            api.DifferentialPrivacyClientSideAdaptiveClipping,
            api.DifferentialPrivacyServerSideAdaptiveClipping,
        )
    )
    weights = [model(with_flower(each, rounds=3)) for each in (found, expected)]
    torch.testing.assert_close(*weights)
    assert found.clipping_norm == pytest.approx(expected.clipping_norm) != 0.5


@APIS
def test_qfedavg_with_a_loss_and_q_0_is_the_plain_mean(api):
    if api is classic:
        strategy = classic.QFedAvg(q_param=0, evaluate_fn=lambda *_: (1.0, {}))
    else:
        strategy = current.QFedAvg(client_learning_rate=0.5, q=0)
    rule = with_flower(strategy, lambda client, weights: (train(client, weights), {"train_loss": 1}), 2)
    torch.testing.assert_close(model(rule), model(fedavg, rounds=2))


@pytest.mark.parametrize("strategy", [current.FedAvg(fraction_train=0.5), classic.FedAvg(fraction_fit=0.5)])
def test_only_the_clients_that_a_strategy_picks_train_and_pay(strategy):
    def method(fed):
        return with_flower(strategy, step_by_index, 1)(fed.select([6, 1, 3, 4]))

    run = fit(method, UNEQUAL)
    [exchange] = run.ledger.exchanges
    assert len(exchange.sites) == 2 and set(exchange.sites) < {6, 1, 3, 4} and run.ledger.bytes == 2 * 2 * 48
    step = np.average(exchange.sites, weights=[UNEQUAL.facts.sizes[site] for site in exchange.sites])
    torch.testing.assert_close(run.models[0], model(rfb.initial_weights) + step / 12**0.5)


def test_what_a_client_changes_in_place_stays_with_it():
    def client_rule(client, weights, config):
        config["calls"] = config.get("calls", 0) + 1
        return weights.add_(config["calls"])

    start = torch.zeros(3, 4)
    trained = model(lambda fed: rfb.run_flower(fed, current.FedAvg(), client_rule, start, rounds=2))
    torch.testing.assert_close(trained, start + 2)
    assert not start.any()

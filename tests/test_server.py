"""Choosing clients, what the server saw, learning curves, and the models of a run."""

import pytest
import torch
import toy
from torch import nn

import rca_fab_bench as rfb


@rfb.batched
def update(client, weights):
    return rfb.local_sgd(client, weights, epochs=2) - weights


def fedavg(fed, rounds=12, count=6, curve=False):
    weights = rfb.initial_weights(fed)
    for _ in range(rounds):
        weights += (fed if count == 6 else fed.sample(count)).mean(update, weights)
        if curve:
            assert fed.checkpoint(weights) is None
    return weights


def test_only_the_clients_of_a_round_are_charged():
    assert rfb.run(fedavg, params={"count": 2}).communication_bytes == 12 * 2 * 2 * 8 * 64 * 4


def test_clients_are_chosen_by_name_or_place_in_any_call():
    def method(fed):
        some = fed.select(["fab2", 0])
        return (
            some.client_names,
            some.gather(lambda client: client.name),
            some.mean(lambda client: client.index),
            some.pooled(lambda client: client.n_records),
        )

    assert toy.model(method, toy.roster((1, 2, 3))) == (("fab2", "fab0"), ["fab2", "fab0"], 1.5, 4)


@pytest.mark.parametrize("clients", [[], [0, 0], [6], ["nobody"]])
def test_a_bad_choice_of_clients_is_refused(clients):
    with pytest.raises(rfb.MethodError):
        toy.fit(lambda fed: fed.select(clients))


def test_samples_are_even_and_differ_by_round():
    samples = toy.model(lambda fed: [fed.sample(2).clients for _ in range(600)])
    assert len(set(samples)) == 15
    assert all(160 < sum(site in each for each in samples) < 240 for site in range(6))


@pytest.mark.parametrize(("sites", "epsilon"), [(range(6), 4.38), ([0] * 6, 12.87), ([0, 1, 1, 2], 6.57)])
def test_epsilon_is_that_of_the_site_that_released_most(sites, epsilon):
    def method(fed):
        weights = rfb.initial_weights(fed)
        return sum(
            fed.select([site]).private_mean(update, weights, clip=1, noise_multiplier=1) for site in sites
        )

    assert rfb.run(method, seeds=1).privacy.epsilon == pytest.approx(epsilon, abs=0.005)


def test_secretly_sampled_clients_are_charged_for_what_they_sent():
    def method(fed):
        return fed.private_mean(lambda client: torch.ones(1), clip=2, noise_multiplier=0, sample_rate=0.5)

    run = toy.fit(method, toy.roster([1] * 40))
    assert run.ledger.bytes_up == 4 * round(run.models[0].item() * 20) < 4 * 40


@pytest.mark.parametrize(
    ("method", "seen"),
    [
        (lambda fed: fed.local(lambda client: 0), "nothing"),
        (lambda fed: fed.mean(lambda client: 0), "sums"),
        (lambda fed: fed.select([1]).mean(lambda client: 0), "messages"),
        (lambda fed: fed.mean(lambda client: 0, client_weights=[1, 0, 0, 0, 0, 0]), "messages"),
        (lambda fed: [fed.mean(lambda client: 0), fed.gather(lambda client: 0)], "messages"),
        (lambda fed: fed.gather(lambda client: client.texts), "records"),
    ],
)
def test_what_the_server_saw(method, seen):
    assert toy.fit(method).ledger.server_saw == seen


def test_a_curve_has_the_scores_of_shorter_runs_and_changes_nothing():
    result = rfb.run(fedavg, params={"rounds": 3, "curve": True})
    for rounds, point in enumerate(result.curve, 1):
        shorter = rfb.run(fedavg, params={"rounds": rounds})
        assert (point.rounds, point.bytes) == (rounds, shorter.communication_bytes)
        assert point.accuracy["test_id"] == pytest.approx(shorter.scores["test_id"].accuracy.mean)
    assert (rounds, result.scores) == (3, shorter.scores)


def test_a_checkpoint_cannot_show_the_test_records_to_the_server():
    def method(fed):
        seen = []
        fed.checkpoint(lambda texts: seen.extend(texts) or [0] * len(texts))
        assert not seen
        return rfb.initial_weights(fed)

    assert rfb.run(method, seeds=1).curve[0].accuracy["test_id"] == 1 / 8


class Net(nn.Linear):
    pass


def test_kept_models_are_the_callers_own_classes_and_give_the_scores():
    def method(fed):
        return fed.mean(lambda client, net: rfb.local_sgd(client, net, epochs=3), Net(64, 8))

    result, test = rfb.run(method, seeds=2, keep_models=True), rfb.load_split("alpha1", "test_id")
    x = torch.from_numpy(rfb.featurizer("vocabulary")(test.text))
    assert [type(model) for model in result.models] == [Net, Net]
    accuracies = [(model(x).argmax(1).numpy() == test.label).mean() for model in result.models]
    assert accuracies == pytest.approx(result.scores["test_id"].accuracy.per_seed)


def test_a_servers_notes_come_back_but_no_seed_sees_anothers():
    notes = []

    def method(fed):
        notes.append(len(notes))
        fed.mean(lambda client: notes.append("from a client") or 0)
        return rfb.initial_weights(fed)

    rfb.run(method, seeds=3)
    assert notes == [0, 0, 0]


def test_each_call_sends_what_its_function_reaches_at_that_moment():
    namespace = {"__name__": "a_method"}
    exec("def ask(client): return str(abs) + str(value)", namespace)
    changes = [{"value": 1}, {}, {"value": 1.0}, {"abs": 0}, {"value": "text"}, {"value": []}]

    def method(fed):
        answers = []
        for change in changes:
            namespace.update(change)
            answers.append((fed.gather(namespace["ask"])[0], namespace["ask"](None)))
        namespace["value"].append(1)
        return [*answers, (fed.gather(namespace["ask"])[0], "0[1]")]

    sent, expected = zip(*toy.model(method), strict=True)
    assert sent == expected

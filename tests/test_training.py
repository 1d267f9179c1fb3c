"""The batched baselines against a plain loop with autograd, one client at a time."""

import copy
import random

import numpy as np
import pytest
import torch
import toy
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import rca_fab_bench as rfb
from rca_fab_bench import randomness
from rca_fab_bench.baselines.centralized import centralized
from rca_fab_bench.baselines.dp_fedavg import dp_fedavg
from rca_fab_bench.baselines.fedavg import fedavg, update
from rca_fab_bench.baselines.local import local
from rca_fab_bench.federation.roster import Roster
from rca_fab_bench.runtimes import batched, scheduler
from rca_fab_bench.runtimes.run import Run
from rca_fab_bench.tasks.registry import load_task


def plain_sgd(module, x, y, orders, lr=0.5, batch_size=32, penalty=lambda module: 0):
    module = copy.deepcopy(module)
    for order in orders:
        for rows in torch.as_tensor(order).split(batch_size):
            module.zero_grad()
            (nn.functional.cross_entropy(module(x[rows]), y[rows]) + penalty(module)).backward()
            for parameter in module.parameters():
                if parameter.requires_grad:
                    parameter.data -= lr * parameter.grad
    return module


def linear(weights):
    module = nn.Linear(*weights.shape[::-1], bias=False)
    module.weight.data = weights.clone()
    return module


def client_draws(seed, call, client, count):
    return randomness.bits(randomness.bits(randomness.key(seed, "client", call), client + 1)[client], count)


def start(key, roster):
    shape = (len(roster.facts.label_names), roster.x.shape[1])
    return 0.01 * torch.tensor(randomness.normal(key, shape[0] * shape[1]), dtype=torch.float32).view(shape)


def plain_fedavg(roster, seed, rounds=12, sigma=None):
    weights = start(randomness.bits(randomness.key(seed, "server"), 1)[0], roster)
    shares = np.array(roster.facts.sizes) / sum(roster.facts.sizes)
    for call in range(rounds):
        step = torch.zeros_like(weights)
        for k, (x, y) in enumerate(
            zip(*(each.split(roster.facts.sizes) for each in toy.tensors(roster)), strict=True)
        ):
            orders = randomness.permutation(client_draws(seed, call, k, 2), len(y))
            change = plain_sgd(linear(weights), x, y, orders).weight.data - weights
            step += shares[k] * change * (1 if sigma is None else min(1, 1 / change.norm()))
        if sigma is not None:
            noise = randomness.normal(randomness.key(seed, "noise", call), weights.numel())
            step += sigma * 2 * shares.max() * torch.tensor(noise, dtype=torch.float32).view(weights.shape)
        weights = weights + step
    return weights


def close(first, second):
    torch.testing.assert_close(first, second, atol=5e-5, rtol=1e-4)


@pytest.fixture(scope="module")
def benchmark():
    return Roster.of(load_task("alpha1"), rfb.featurizer("vocabulary"))


def test_fedavg_and_dp_fedavg_in_one_batch_match_the_plain_loop(benchmark):
    settings = [(seed, sigma) for seed in (0, 1) for sigma in (None, 0.5, 5.0)]
    runs = [
        Run(fedavg, {}, benchmark, seed)
        if sigma is None
        else Run(dp_fedavg, {"noise_multiplier": sigma}, benchmark, seed)
        for seed, sigma in settings
    ]
    scheduler.execute(runs)
    for run, (seed, sigma) in zip(runs, settings, strict=True):
        close(run.models[0], plain_fedavg(benchmark, seed, sigma=sigma))
        assert run.ledger.bytes == 294_912
        assert run.ledger.passes == 24


@pytest.mark.parametrize("method", [local, centralized])
def test_local_and_centralized_match_the_plain_loop(benchmark, method):
    sizes = benchmark.facts.sizes if method is local else (1224,)
    run = toy.fit(method, benchmark, seed=3)
    for k, (weights, x, y) in enumerate(
        zip(run.models, *(each.split(sizes) for each in toy.tensors(benchmark)), strict=True)
    ):
        first, *rest = client_draws(3, 0, k, 25)
        orders = randomness.permutation(rest, len(y))
        close(weights, plain_sgd(linear(start(first, benchmark)), x, y, orders).weight.data)
    assert run.ledger.passes == 24


@given(st.lists(st.sampled_from([1, 3, 32, 33, 70]), min_size=1, max_size=5), st.integers(0, 1000))
def test_any_roster_matches_the_plain_loop(sizes, seed):
    roster = toy.roster(sizes, seed=seed)
    close(toy.model(fedavg, roster, seed, rounds=2), plain_fedavg(roster, seed, rounds=2))


def test_a_run_does_not_depend_on_its_company_or_on_block_size(monkeypatch):
    rosters = [toy.roster((40, 7, 40), seed=seed) for seed in range(2)]
    grid = [
        (on, seed, {"noise_multiplier": s, "clip": s})
        for on in rosters
        for seed in (0, 1)
        for s in (0.1, 2.0)
    ]
    alone = [toy.model(dp_fedavg, on, seed, **params) for on, seed, params in grid]
    for budget in (batched.BLOCK_ELEMENTS, 1):
        monkeypatch.setattr(batched, "BLOCK_ELEMENTS", budget)
        runs = [Run(dp_fedavg, params, on, seed) for on, seed, params in grid]
        scheduler.execute([Run(local, {}, rosters[0], 0), *runs[::-1]])
        for run, expected in zip(runs, alone, strict=True):
            close(run.models[0], expected)


@pytest.mark.parametrize("wrap", [rfb.batched, toy.plain])
def test_proximal_term_and_correction_are_the_gradient_of_their_penalty(wrap):
    roster, weights, correction = (
        toy.roster((50,)),
        torch.linspace(-1, 1, 12).view(3, 4),
        torch.full((3, 4), 0.1),
    )

    def train(client, model, correction):
        return rfb.local_sgd(client, model, epochs=2, proximal=0.3, correction=correction)

    def penalty(module):
        return 0.15 * (module.weight - weights).square().sum() + (correction * module.weight).sum()

    orders = randomness.permutation(client_draws(0, 0, 0, 2), 50)
    expected = plain_sgd(linear(weights), *toy.tensors(roster), orders, penalty=penalty).weight
    close(toy.model(lambda fed: fed.mean(wrap(train), weights, correction), roster), expected)
    close(
        toy.model(lambda fed: fed.mean(wrap(train), linear(weights), {"weight": correction}), roster).weight,
        expected,
    )


@pytest.mark.parametrize("wrap", [rfb.batched, toy.plain])
def test_a_network_with_buffers_and_frozen_layers_matches_the_plain_loop(wrap):
    roster = toy.roster((40, 40))
    train = wrap(lambda client, network: rfb.local_sgd(client, network, epochs=2, lr=0.1))
    initial = {}

    def method(fed, name):
        network = nn.Sequential(
            nn.Linear(4, 4), nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, 3)
        )
        network[0].requires_grad_(False)
        network[1].weight.data *= name[1]
        initial[name] = network
        return fed.mean(train, network)

    runs = [Run(method, {"name": (seed, scale)}, roster, seed) for seed in (0, 1) for scale in (1, 2)]
    scheduler.execute(runs)
    for run in runs:
        states = [
            plain_sgd(
                initial[run.params["name"]],
                x,
                y,
                randomness.permutation(client_draws(run.seed, 0, k, 2), 40),
                lr=0.1,
            ).state_dict()
            for k, (x, y) in enumerate(zip(*(each.split(40) for each in toy.tensors(roster)), strict=True))
        ]
        for name, value in run.models[0].state_dict().items():
            close(value.float(), (states[0][name] + states[1][name]) / 2)
        assert [p.requires_grad for p in run.models[0].parameters()] == [False] * 2 + [True] * 6


def test_state_and_random_draws_are_the_same_batched_or_not():
    def step(client, weights):
        client.state["total"] = (
            client.state.get("total", 0) + client.normal(3, 4) + client.uniform(1) + weights
        )
        x, _ = next(client.batches(2))
        return {"total": client.state["total"] + x.sum(), "index": client.index, "n": client.n_records}

    def method(fed, function, scale):
        return [fed.mean(function, scale * fed.normal(3, 4)) for _ in range(3)][-1]

    roster, outcomes = toy.roster((5, 9, 5)), []
    for function in (toy.plain(step), rfb.batched(step)):
        runs = [
            Run(method, {"function": function, "scale": s}, roster, seed) for seed in (0, 1) for s in (1, 2)
        ]
        scheduler.execute(runs)
        outcomes.append([{name: value.float() for name, value in run.models[0].items()} for run in runs])
    close(*outcomes)
    assert outcomes[0][0]["index"] == pytest.approx(1)


def test_ordinary_randomness_repeats_differs_by_client_and_leaves_the_callers_alone():
    def method(fed):
        return fed.gather(lambda client: (np.random.rand(), torch.rand(1).item(), random.random()))

    np.random.seed(1)
    first = toy.model(method)
    assert np.random.rand() == np.random.RandomState(1).rand()
    assert toy.model(method) == first != toy.model(method, seed=1)
    assert len({value for draws in first for value in draws}) == 18


@pytest.mark.parametrize("draw", [np.random.rand, random.random, lambda: torch.rand(1)])
def test_global_randomness_gives_the_same_numbers_under_batching(draw):
    def send(client):
        return 0 * client.x.sum() + draw()

    looped = toy.model(lambda fed: fed.gather(toy.plain(send)))
    assert toy.model(lambda fed: fed.gather(rfb.batched(send))) == looped
    assert len(set(map(float, looped))) == 6


@pytest.mark.parametrize("wrap", [rfb.batched, toy.plain])
def test_changes_in_place_stay_with_the_client(wrap):
    roster, weights = toy.roster(), torch.zeros(3)
    x = roster.x.copy()

    def vandal(client, weights):
        client.x.zero_()
        return weights.add_(1)

    assert toy.model(lambda fed: fed.mean(wrap(vandal), weights), roster).tolist() == pytest.approx([1] * 3)
    assert not weights.any()
    assert np.array_equal(roster.x, x)


def test_clients_have_gradients_even_if_the_server_has_none():
    @torch.no_grad()
    def method(fed):
        fed.mean(update, torch.zeros(3, 4), epochs=1, lr=0.1)
        return fed.gather(lambda client: torch.is_grad_enabled()), torch.is_grad_enabled()

    assert toy.model(method) == ([True] * 6, False)

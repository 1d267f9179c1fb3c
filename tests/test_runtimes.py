"""The plain loop defines the right answer, and the batched runtime is held to it."""

import dataclasses

import numpy as np
import pytest
import torch
import toy
from hypothesis import given
from hypothesis import strategies as st

import rca_fab_bench as rfb
from rca_fab_bench.harness.methods import find_method, installed_methods
from rca_fab_bench.runtimes import batched
from rca_fab_bench.runtimes.run import Run
from rca_fab_bench.runtimes.scheduler import execute


def assert_alike(method, roster, seeds=3):
    loop, batch = ([Run(method, {}, roster, s, batching=b) for s in range(seeds)] for b in (False, True))
    execute(loop)
    execute(batch)
    for one, other in zip(loop, batch, strict=True):
        weights = ([getattr(model, "weights", model) for model in run.models] for run in (other, one))
        torch.testing.assert_close(*weights, rtol=1e-3, atol=1e-4)
        assert dataclasses.asdict(other.ledger) == dataclasses.asdict(one.ledger)


@pytest.mark.parametrize("name", sorted(installed_methods().keys() - {"lora", "reference"}))
def test_every_baseline_gives_the_same_weights_and_ledger(name):
    assert_alike(find_method(name).function, toy.roster((9, 9, 9, 1, 40, 9, 9), features=64, classes=8))


@given(st.lists(st.integers(1, 4), min_size=1, max_size=12), st.sampled_from(["client", "record"]))
def test_sites_of_any_sizes_and_any_selection_of_them(sizes, unit):
    @rfb.batched
    def term(holder, weights):
        return (holder.x * weights).reshape(-1, 4).sum(0) + holder.normal(4)

    def method(fed):
        weights = fed.normal(4)
        for part in (fed, fed.sample(1 + fed.n_clients // 2)):
            weights = part.private_mean(term, weights, clip=2, noise_multiplier=0.1, unit=unit)
        return weights

    assert_alike(method, toy.roster(sizes))


def test_batching_is_used_where_it_pays_and_only_there(monkeypatch):
    blocks, vmapped = [], batched._Batch._vmapped
    monkeypatch.setattr(
        batched._Batch,
        "_vmapped",
        lambda self, units, *rest: blocks.append(units) or vmapped(self, units, *rest),
    )
    toy.fit(
        lambda fed: fed.mean(rfb.batched(lambda client: client.x.sum(0))), toy.roster([3] * 20 + [1, 2, 4])
    )
    assert [units.tolist() for units in blocks] == [list(range(20))]


@pytest.mark.parametrize(
    "function",
    [
        lambda client: client.x.sum().item(),
        lambda client: float(len(client.texts[0])),
        lambda client: torch.randn(2),
        lambda client: np.random.random(),
        lambda client: client.x[client.y == 0].sum(0),
    ],
)
def test_what_vmap_cannot_do_goes_to_the_loop(function):
    assert_alike(lambda fed: fed.mean(rfb.batched(function)), toy.roster())

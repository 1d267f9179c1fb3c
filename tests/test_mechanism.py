"""Clipping, noise and sampling, observed from the server's side."""

import math

import numpy as np
import pytest
import torch
import toy
from hypothesis import given
from hypothesis import strategies as st

import rca_fab_bench as rfb
from rca_fab_bench.baselines.dp_fedavg import dp_fedavg
from rca_fab_bench.runtimes.run import Run
from rca_fab_bench.runtimes.scheduler import execute

both_ways = pytest.mark.parametrize("wrap", [rfb.batched, toy.plain])


def release(function, on=None, seed=0, **options):
    return toy.model(
        lambda fed: fed.private_mean(function, **{"clip": 1, "noise_multiplier": 0, **options}), on, seed
    )


@both_ways
@pytest.mark.parametrize(
    ("options", "std"),
    [
        ({}, 1 / 3),
        ({"client_weights": [0.5] + [0.1] * 5}, 1),
        ({"clip": 3}, 1),
        ({"nonnegative": True}, math.sqrt(2) / 6),
        ({"sample_rate": 0.25}, 4 / 3),
        ({"noise_at": "client"}, math.sqrt(6) / 3),
        ({"unit": "record"}, 2 / 30),
        ({"unit": "record", "client_weights": [0.5] + [0.1] * 5}, 2 * 0.5 / 5),
        ({"unit": "record", "noise_at": "client", "sample_rate": 0.5}, math.sqrt(6) * 2 / 15),
    ],
)
def test_noise_has_the_sensitivitys_standard_deviation(wrap, options, std):
    noise = release(wrap(lambda unit: torch.zeros(40_000)), noise_multiplier=1, **options)
    assert noise.std() == pytest.approx(std, rel=0.015)
    assert abs(noise.mean()) < 0.02 * std
    assert (noise**4).mean() == pytest.approx(3 * std**4, rel=0.08)
    if "client_weights" not in options:
        assert toy.model(lambda fed: fed.noise_std(1, **{"clip": 1, **options})) == pytest.approx(std)


def test_noise_is_fresh_for_each_tensor_round_and_seed_and_unlike_the_servers_own_draws():
    def method(fed):
        rounds = [
            fed.private_mean(lambda c: [torch.zeros(5000)] * 2, clip=1, noise_multiplier=1) for _ in range(2)
        ]
        return [*rounds[0], *rounds[1], fed.normal(5000)]

    draws = torch.stack([*toy.model(method), *toy.model(method, seed=1)])
    assert (draws.corrcoef() - torch.eye(10)).abs().max() < 0.06


@both_ways
def test_one_norm_covers_all_tensors(wrap):
    first, second = release(wrap(lambda client: (torch.tensor([3.0]), torch.tensor([4.0]))))
    assert [first.item(), second.item()] == pytest.approx([0.6, 0.8], rel=1e-5)


def test_zero_updates_end_the_round_with_noise():
    roster = toy.roster(features=500, classes=8)
    assert toy.model(dp_fedavg, roster, lr=0.0, rounds=1).std() == pytest.approx(1 / 3, rel=0.05)


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, 1e30, 60_000.0])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("outer", [False, True])
def test_a_wild_update_has_a_bounded_share_and_aborts_nothing(value, dtype, outer):
    def send(client):
        vector = (
            torch.full((4,), value, dtype=torch.float64).to(dtype) if client.index == 0 else torch.zeros(4)
        )
        return rfb.Outer(vector, vector) if outer else vector

    mean = release(send)
    assert mean.dtype == torch.float32
    assert (6 * mean).norm() <= 1


@given(
    st.sampled_from(["client", "record"]),
    st.booleans(),
    st.lists(st.integers(1, 4), min_size=1, max_size=4),
    st.floats(0.01, 100),
    st.integers(0, 1000),
)
def test_replacing_a_unit_moves_the_mean_by_at_most_the_sensitivity(unit, nonnegative, sizes, clip, seed):
    roster = toy.roster(sizes, seed=seed)
    x = roster.x.copy()
    x[: sizes[0] if unit == "client" else 1] *= -1
    neighbour = toy.roster_of(x, roster.y, sizes, 3)
    send = rfb.batched(lambda holder: 1000 * holder.x.reshape(-1, 4).sum(0))
    first, second = (
        release(send, on, unit=unit, nonnegative=nonnegative, clip=clip) for on in (roster, neighbour)
    )
    weight = (sizes[0] if unit == "client" else 1) / sum(sizes)
    bound = (math.sqrt(2) if nonnegative else 2) * clip * weight
    assert (first - second).norm() <= bound * (1 + 1e-5)
    if not nonnegative:
        assert (first - second).norm() == pytest.approx(bound, rel=1e-4)


@both_ways
@pytest.mark.parametrize("factored", [True, False])
def test_record_level_clips_each_record(wrap, factored):
    roster = toy.roster((3, 8))
    pair = rfb.Outer if factored else torch.outer
    matrix, count = release(wrap(lambda r: (pair(r.one_hot, r.x), r.one_hot)), roster, unit="record", clip=2)
    x, y = toy.tensors(roster)
    scale = (2 / (x.square().sum(1) + 1).sqrt()).clamp(max=1)
    weighted = torch.eye(3)[y] * scale[:, None] / 11
    torch.testing.assert_close((matrix, count), (weighted.T @ x, weighted.sum(0)))


def test_a_record_function_sees_no_state_and_no_other_record():
    texts = toy.roster().texts

    def look(record):
        assert record.x.shape == (4,) and not hasattr(record, "state")
        return torch.eye(30)[texts.index(record.text)]

    torch.testing.assert_close(release(look, unit="record"), torch.full([30], 1 / 30))


@both_ways
def test_sampling_is_poisson_and_divides_by_the_expected_count(wrap):
    flag = wrap(lambda client: (torch.arange(6) == client.index).float())
    runs = [
        Run(
            lambda fed: fed.private_mean(flag, clip=2, noise_multiplier=0, sample_rate=0.3),
            {},
            toy.roster(),
            s,
        )
        for s in range(400)
    ]
    execute(runs)
    taken = torch.stack([run.models[0] for run in runs]) * 6 * 0.3
    torch.testing.assert_close(taken, taken.round().clamp(0, 1))
    assert taken.mean() == pytest.approx(0.3, abs=0.03)
    assert taken.sum(1).var() == pytest.approx(6 * 0.3 * 0.7, rel=0.2)
    assert (taken.sum(1) == 0).any()


@both_ways
def test_sampled_clients_have_no_state(wrap):
    with pytest.raises(rfb.MethodError, match="stateless"):
        release(wrap(lambda client: len(client.state)), sample_rate=0.5)


def test_adaptive_clip_finds_the_quantile():
    def method(fed):
        clip = rfb.AdaptiveClip(0.1, quantile=0.75, learning_rate=1)
        for _ in range(60):
            fed.private_mean(
                rfb.batched(lambda client: client.index + 0.5), clip=clip, noise_multiplier=0.001
            )
        return clip.value

    assert toy.model(method, toy.roster((1,) * 40)) == pytest.approx(30, abs=0.6)


def test_adaptive_clip_splits_one_releases_budget_between_mean_and_count():
    def method(fed):
        clip = rfb.AdaptiveClip(1, quantile=0.5, learning_rate=1, share=0.2)
        mean = fed.private_mean(half_clipped, clip=clip, noise_multiplier=0.1)
        return mean[1].item(), -math.log(clip.value)

    half_clipped = rfb.batched(lambda client: torch.tensor([5.0, 0.0]) * (client.index % 2))
    roster = toy.roster()
    runs = [Run(method, {}, roster, seed) for seed in range(2000)]
    execute(runs)
    mean_std, count_std = np.std([run.models[0] for run in runs], axis=0)
    # Sensitivities 2C/6 and 1/6: together the two cost what the ledger holds, one release at σ = 0.1.
    assert math.hypot(2 / 6 / mean_std, 1 / 6 / count_std) == pytest.approx(1 / 0.1, rel=0.04)
    assert count_std == pytest.approx(0.1 / 6 / math.sqrt(0.2), rel=0.05)
    assert [m.noise_multiplier for m in runs[0].ledger.mechanisms] == [0.1]


@pytest.mark.parametrize(
    "options",
    [
        {"clip": 0},
        {"clip": math.inf},
        {"clip": math.nan},
        {"noise_multiplier": -1},
        {"noise_multiplier": math.nan},
        {"sample_rate": 0},
        {"unit": "fab"},
        {"client_weights": [1]},
        {"client_weights": [1, 1, 1, 1, 1, -1]},
        {"client_weights": [math.nan] * 6},
        {"sample_rate": 0.5, "noise_at": "client"},
    ],
)
def test_bad_release_parameters_are_refused(options):
    with pytest.raises(rfb.MethodError, match=r"test_mechanism.py"):
        release(lambda client: 0, **options)


@pytest.mark.parametrize(("left", "right"), [(0.0, 1e100), (3e38, 1e-39)])
def test_a_huge_factor_of_a_small_outer_product_leaves_the_sum_finite(left, right):
    outer = rfb.Outer(torch.tensor([left]), torch.tensor([right], dtype=torch.float64))
    total = release(lambda client: outer)
    assert total.abs() <= 1

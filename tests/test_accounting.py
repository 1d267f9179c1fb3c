import json
import math

import dp_accounting as dp
import msgspec
import numpy as np
import pytest
import torch
import toy
from hypothesis import given
from hypothesis import strategies as st

import rca_fab_bench as rfb
from rca_fab_bench import BenchError, noise_for
from rca_fab_bench.harness.guarantee import guarantee
from rca_fab_bench.privacy.accounting import Gaussian, exact_epsilon
from rca_fab_bench.results.ranking import BUDGETS


def reference(events, delta=1e-5, grid=1e-4):
    accountant = dp.pld.PLDAccountant(dp.NeighboringRelation.REPLACE_ONE, grid)
    for event, count in events:
        accountant.compose(event, count)
    return accountant.get_epsilon(delta)


@pytest.mark.parametrize(
    ("sigma", "rdp", "exact"),
    [
        (0.25, 203.51, 154.225), (0.5, 59.51, 52.771), (0.75, 32.85, 29.660), (1, 23.51, 20.125),
        (1.5, 13.76, 11.953), (2, 9.84, 8.385), (3, 6.21, 5.175), (5, 3.56, 2.876),
    ],
)  # fmt: skip
def test_the_papers_epsilons(sigma, rdp, exact):
    privacy = guarantee([Gaussian(sigma)] * 12)
    assert round(privacy.epsilon_rdp, 2) == rdp
    assert privacy.epsilon == pytest.approx(exact, abs=6e-4)


def test_epsilon_agrees_with_dp_accounting_on_a_wide_grid():
    rng = np.random.default_rng(0)
    for _ in range(200):
        sigma, rounds, delta = (
            10 ** rng.uniform(-0.7, 2),
            int(10 ** rng.uniform(0, 3)),
            10 ** rng.uniform(-10, -2),
        )
        expected = dp.get_epsilon_gaussian(sigma / math.sqrt(rounds), delta)
        assert exact_epsilon([Gaussian(sigma)] * rounds, delta) == pytest.approx(expected, rel=1e-6, abs=1e-9)


@pytest.mark.parametrize(
    ("sigma", "rate", "rounds"),
    [(1, 0.1, 12), (0.5, 0.05, 100), (4, 0.5, 30), (0.6, 0.01, 1000), (20, 0.9, 3)],
)
def test_sampled_epsilon_agrees_with_dp_accounting(sigma, rate, rounds):
    event = dp.PoissonSampledDpEvent(rate, dp.GaussianDpEvent(2 * sigma))
    epsilon = exact_epsilon([Gaussian(sigma, sample_rate=rate)] * rounds)
    assert epsilon == pytest.approx(reference([(event, rounds)]), rel=1e-3)


def test_sampling_gets_no_discount_for_nonnegativity_and_mixes_with_unsampled_releases():
    releases = [Gaussian(2, sample_rate=0.2, nonnegative=True)] * 5 + [
        Gaussian(3),
        Gaussian(4, unit="record"),
    ]
    events = [
        (dp.PoissonSampledDpEvent(0.2, dp.GaussianDpEvent(2 * math.sqrt(2))), 5),
        (dp.GaussianDpEvent(6), 1),
        (dp.GaussianDpEvent(8), 1),
    ]
    privacy = guarantee(releases)
    assert privacy.epsilon == pytest.approx(reference(events), rel=1e-3)
    assert (privacy.unit, privacy.sampled, privacy.epsilon_rdp) == ("record", True, None)


def test_unequal_releases_compose():
    events = [(dp.GaussianDpEvent(2 * sigma), 1) for sigma in (2, 3, 7)]
    assert exact_epsilon(map(Gaussian, (2, 3, 7))) == pytest.approx(reference(events), rel=1e-3)


def test_extremes():
    assert exact_epsilon([Gaussian(0)]) == exact_epsilon([Gaussian(1e-200, sample_rate=0.5)]) == math.inf
    assert exact_epsilon([Gaussian(100)] * 12, delta=0.5) == 0
    assert exact_epsilon([Gaussian(1e300)]) == 0


def test_the_server_is_untrusted_only_if_every_release_is_noised_in_the_fabs():
    inside = Gaussian(1, "record", noise_at="client")
    assert not guarantee([inside] * 2).trusted_server
    assert guarantee([inside, Gaussian(1, "record")]).trusted_server


@given(st.sampled_from([0.01, 1, 8, 200]) | st.floats(0.01, 500), st.integers(1, 500))
def test_calibration_never_overshoots(target, rounds):
    assert target * (1 - 1e-6) <= exact_epsilon([Gaussian(noise_for(target, rounds))] * rounds) <= target
    split = [Gaussian(noise_for(target) / math.sqrt(share)) for share in (0.1, 0.2, 0.7)]
    assert exact_epsilon(split) <= target


@pytest.mark.parametrize("target", [0.01, 1, 8, 200])
def test_sampled_calibration_never_overshoots(target):
    sigma = noise_for(target, 12, sample_rate=0.3)
    assert 0.98 * target <= exact_epsilon([Gaussian(sigma, sample_rate=0.3)] * 12) <= target


@pytest.mark.parametrize(
    "arguments",
    [
        {"epsilon": 0},
        {"epsilon": math.nan},
        {"epsilon": "8"},
        {"epsilon": torch.ones(2)},
        {"rounds": 0},
        {"rounds": torch.tensor(1.5)},
        {"delta": 1},
        {"sample_rate": None},
    ],
)
def test_bad_targets_are_refused(arguments):
    with pytest.raises(BenchError):
        noise_for(**{"epsilon": 1, **arguments})


CONTAINERS = [list, np.float32, np.float16, torch.tensor, lambda shares: torch.tensor(shares).bfloat16()]


@given(
    st.sampled_from(BUDGETS) | st.floats(0.01, 500),
    st.lists(st.tuples(st.floats(1e-3, 1e3), st.integers(1, 50)), min_size=1, max_size=8),
    st.sampled_from(CONTAINERS),
    st.sampled_from([float, np.float32]),
)
def test_a_split_budget_is_spent_in_proportion_and_never_exceeded(target, stages, container, precision):
    shares, rounds = container([share for share, _ in stages]), np.array([count for _, count in stages])
    sigmas = [float(precision(sigma)) for sigma in rfb.split_budget(target, shares, rounds)]
    assert target * (1 - 1e-5) <= exact_epsilon(map(Gaussian, np.repeat(sigmas, rounds))) <= target
    spent, asked = rounds / np.square(sigmas), np.array([float(share) for share in shares])
    assert dp.get_epsilon_gaussian(spent.sum() ** -0.5, 1e-5) == pytest.approx(target, rel=1e-5)
    assert spent / spent.sum() == pytest.approx(asked / asked.sum(), rel=1e-5)


def test_a_run_on_float32_shares_stays_under_its_budget():
    def method(fed):
        for sigma in rfb.split_budget(8, torch.tensor([0.1, 0.3, 0.6]), rounds=2):
            for _ in range(2):
                weights = fed.private_mean(lambda c: c.one_hot.T @ c.x, clip=1, noise_multiplier=sigma)
        return weights

    assert 7.9999 < rfb.run(method, seeds=1).privacy.epsilon <= 8


@pytest.mark.parametrize(
    ("shares", "rounds"),
    [([], 1), (0.5, 1), ([1, 0], 1), ([2, -1], 1), ([1, math.nan], 1), ([math.inf], 1), ("12", 1),
     (np.ones((2, 2)), 1), ([1, 1], [1]), ([1, 1], 0), ([1, 1], [1, 2.5])],
)  # fmt: skip
def test_a_bad_split_is_refused(shares, rounds):
    with pytest.raises(BenchError, match=r"share|rounds"):
        rfb.split_budget(8, shares, rounds)


@pytest.mark.parametrize(("rate", "nonnegative"), [(0.9, True), (0.75, True), (0.99999, False)])
def test_sampling_never_raises_epsilon_or_the_noise(rate, nonnegative):
    sampled = {"sample_rate": rate, "nonnegative": nonnegative}
    assert exact_epsilon([Gaussian(2, **sampled)] * 12) <= dp.get_epsilon_gaussian(2 / 12**0.5, 1e-5) + 1e-9
    sigma = noise_for(1, 3, **sampled)
    assert sigma <= noise_for(1, 3)
    assert 0.98 <= exact_epsilon([Gaussian(sigma, **sampled)] * 3) <= 1


@pytest.mark.parametrize("options", [{}, {"unit": "record", "noise_at": "client"}])
def test_noise_std_of_an_adaptive_clip_is_the_noise_that_is_released(options):
    def method(fed):
        release = {"clip": rfb.AdaptiveClip(3.0, share=0.5), "noise_multiplier": 2, **options}
        return [
            (fed.noise_std(**release), fed.private_mean(lambda _: torch.zeros(40_000), **release).std())
            for _ in range(2)
        ]

    for stated, measured in toy.model(method):
        assert stated == pytest.approx(float(measured), rel=0.015)


@pytest.mark.parametrize(
    ("real", "whole"), [(np.float32, np.int64), (np.array, np.array), (torch.tensor,) * 2]
)
def test_numpy_and_torch_scalars_are_numbers(real, whole):
    def answers(real, whole):
        shared = {"rounds": whole(2), "delta": real(2.0**-17)}
        return [
            noise_for(real(1.0), sample_rate=real(1.0), **shared),
            rfb.split_budget(real(1.0), [real(1.0), whole(3)], **shared),
            rfb.plan_privacy(epsilon=real(1.0), **shared),
            rfb.plan_privacy(noise_multiplier=real(3.0), sample_rate=real(0.5), **shared),
            rfb.plan_privacy(noise_multiplier=real(0.0), sample_rate=real(0.5), **shared),
            toy.model(lambda fed: fed.noise_std(real(3.0), real(0.5), sample_rate=real(0.5))),
            msgspec.to_builtins(rfb.audit(epsilon=real(1.0), runs=whole(100), seed=whole(1), **shared)),
        ]

    assert json.dumps(answers(real, whole)) == json.dumps(answers(float, int))

import math

import dp_accounting as dp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rca_fab_bench import BenchError, noise_for
from rca_fab_bench.harness.guarantee import guarantee
from rca_fab_bench.privacy.accounting import Gaussian, exact_epsilon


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


@pytest.mark.parametrize("arguments", [{"epsilon": 0}, {"epsilon": math.nan}, {"rounds": 0}, {"delta": 1}])
def test_bad_targets_are_refused(arguments):
    with pytest.raises(BenchError):
        noise_for(**{"epsilon": 1, **arguments})

"""The noise of models that are handed to others. No seed repeats it, so each bound here is six deviations wide."""

import math

import pytest
import torch
import toy
from opendp import measurements
from scipy import stats

import rca_fab_bench as rfb
from rca_fab_bench.privacy import secret
from rca_fab_bench.runtimes.run import Run
from rca_fab_bench.runtimes.scheduler import execute


def released(method, roster=None):
    run = Run(method, {}, roster or toy.roster(), 0, secret=True)
    execute([run])
    return run.models[0]


@pytest.mark.parametrize("wrap", [toy.plain, rfb.batched])
def test_it_is_gaussian_with_the_stated_deviation_and_never_repeats(wrap):
    def method(fed):
        return fed.private_mean(wrap(lambda client: torch.full((5000,), 0.01)), clip=1, noise_multiplier=0.03)

    first, second = released(method), released(method)
    assert stats.kstest(first.numpy(), stats.norm(0.01, 0.03 * 2 / 6).cdf).pvalue > 1e-9
    assert first.std() == pytest.approx(0.01, rel=6 / math.sqrt(2 * 5000))
    assert abs(stats.pearsonr(first, second).statistic) < 6 / math.sqrt(5000)


def test_the_sampler_covers_the_rounding(monkeypatch):
    scales, make = [], measurements.make_gaussian
    monkeypatch.setattr(measurements, "make_gaussian", lambda *given: scales.append(given[2]) or make(*given))
    secret.noised([torch.zeros(300), torch.zeros(10, 10)], std=0.5, multiplier=4)
    sensitivity_in_steps = secret.GRID / 4 + 20
    assert scales[0] ** 2 >= (4 * sensitivity_in_steps) ** 2 + secret.SMOOTHING**2


def test_the_sample_and_the_adaptive_clips_count_are_secret_too():
    def method(fed):
        clip = rfb.AdaptiveClip(2.0)
        fed.private_mean(lambda client: client.index % 2 * 4.0, clip=clip, noise_multiplier=1)
        taken = fed.private_mean(
            lambda client: torch.eye(200)[client.index], clip=2, noise_multiplier=0, sample_rate=0.5
        )
        return clip.value, (taken > 0).tolist()

    first, second = (released(method, toy.roster([1] * 200)) for _ in range(2))
    assert first[0] != second[0] and first[1] != second[1]
    assert abs(sum(first[1]) - 100) < 6 * math.sqrt(50)


def test_the_audit_passes_and_would_catch_too_little_of_it(monkeypatch):
    options = {"secret": True, "runs": 400, "rounds": 2, "noise_multiplier": 0.7}
    found = rfb.audit(**options)
    assert 0.5 * found.mu < found.mu_lower_bound < 1.3 * found.mu
    noised = secret.noised
    monkeypatch.setattr(secret, "noised", lambda sums, std, multiplier: noised(sums, std / 3, multiplier))
    assert not rfb.audit(**{**options, "runs": 100}).passed

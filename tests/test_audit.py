import functools
import json
import math

import numpy as np
import pytest
import torch

from rca_fab_bench import BenchError, audit
from rca_fab_bench.cli import main
from rca_fab_bench.privacy import clipping
from rca_fab_bench.privacy.accounting import Gaussian
from rca_fab_bench.privacy.release import Release
from rca_fab_bench.runtimes import averaging, batched
from rca_fab_bench.runtimes.run import Run
from rca_fab_bench.verbs import audit as attack

# Two rounds at σ = 0.8 are about as private as twelve at σ = 2, in a sixth of the time.
QUICK = {"noise_multiplier": 0.8, "rounds": 2, "runs": 400}


@pytest.mark.parametrize(("sigma", "exact", "runs"), [(2, 8.385, 2000), (5, 2.876, 6000)])
def test_the_bound_comes_close_to_the_exact_epsilon_from_below(sigma, exact, runs):
    """`exact` is for twelve releases at σ, which cost what two do at σ/√6."""
    found = audit(noise_multiplier=sigma / math.sqrt(6), rounds=2, runs=runs)
    assert found.passed
    assert found.epsilon == pytest.approx(exact, abs=1e-3)
    assert 0.8 * exact <= found.epsilon_lower_bound <= found.epsilon


@pytest.mark.parametrize("unit", ["client", "record"])
@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("noise_at", ["server", "client"])
def test_the_canary_is_the_worst_case_of_every_mechanism(unit, nonnegative, noise_at):
    found = audit(
        noise_multiplier=0.2, rounds=1, runs=1500, unit=unit, nonnegative=nonnegative, noise_at=noise_at
    )
    assert found.mu == 5
    assert 0.88 * 5 <= found.mu_lower_bound <= 5


def plant_clipping(monkeypatch, bug):
    """Put `bug(real, *arguments)` in place of the clipping that both runtimes use."""
    for runtime in (averaging, batched):
        monkeypatch.setattr(runtime, "clipped_sum", functools.partial(bug, clipping.clipped_sum))


def noise_divided_by_the_dimension(monkeypatch):
    real = Release.noisy_mean
    monkeypatch.setattr(
        Release,
        "noisy_mean",
        lambda self, sums, normals: real(self, sums, lambda: [n / 32 for n in normals()]),
    )


def sensitivity_halved(monkeypatch):
    real = Gaussian.sensitivity
    monkeypatch.setattr(Gaussian, "sensitivity", lambda self, clip, weight: real(self, clip, weight) / 2)


def clipping_skipped(monkeypatch):
    plant_clipping(
        monkeypatch,
        lambda real, parts, weights, clip, nonnegative: real(parts, weights, clip + math.inf, False),
    )


def each_tensor_clipped_alone(monkeypatch):
    def planted(real, parts, *rest, **options):
        return [real([part], *rest, **options)[0][0] for part in parts], real(parts, *rest, **options)[1]

    plant_clipping(monkeypatch, planted)


def noise_for_the_mean_weight(monkeypatch):
    monkeypatch.setattr(
        Release, "_noise_std", lambda self, gaussian, clip: gaussian.noise_std(clip, 1 / len(self.sizes))
    )


def noise_shared_by_tensors(monkeypatch):
    real = Release.noisy_mean
    monkeypatch.setattr(
        Release, "noisy_mean", lambda self, sums, normals: real(self, sums, lambda: normals()[:1] * len(sums))
    )


def noise_shared_by_rounds(monkeypatch):
    monkeypatch.setattr(Run, "key", lambda self, purpose: self.seed)


def no_noise(monkeypatch):
    monkeypatch.setattr(Release, "noisy_mean", lambda self, sums, normals: sums)


@pytest.mark.parametrize(
    "plant",
    [
        noise_divided_by_the_dimension,
        sensitivity_halved,
        clipping_skipped,
        each_tensor_clipped_alone,
        noise_for_the_mean_weight,
        noise_shared_by_tensors,
        noise_shared_by_rounds,
        no_noise,
    ],
)
def test_a_planted_bug_is_flagged(plant, monkeypatch):
    plant(monkeypatch)
    found = audit(**QUICK)
    assert not found.passed
    assert found.epsilon < found.epsilon_lower_bound < math.inf
    assert found.runs == 3 * QUICK["runs"]


def test_the_same_audit_passes_without_a_bug():
    assert audit(**QUICK).passed


def test_negative_entries_that_are_not_dropped_are_flagged(monkeypatch):
    plant_clipping(
        monkeypatch, lambda real, parts, weights, clip, nonnegative: real(parts, weights, clip, False)
    )
    assert not audit(**QUICK, nonnegative=True).passed


@pytest.mark.parametrize("mu", [0.05, 0.7, 5.0])
def test_the_bound_holds_95_times_in_100(mu):
    rng = np.random.default_rng(0)
    bounds = np.array([attack.mu_lower_bound(*rng.normal([[3 * mu], [0]], 3, (2, 50))) for _ in range(2000)])
    assert 0 < (bounds > mu).mean() < 0.05


def test_an_excess_that_does_not_recur_is_no_alarm(monkeypatch):
    bounds, samples = [9.0, 0.5], []
    monkeypatch.setattr(attack, "mu_lower_bound", lambda *scores: samples.extend(scores) or bounds.pop(0))
    found = audit(**QUICK)
    assert (found.passed, found.mu_lower_bound, found.runs) == (True, 0.5, 800)
    assert len(np.unique(np.concatenate(samples).round(9))) > 790  # fresh runs, not the same ones again


def test_the_command_prints_both_numbers_and_fails_on_an_excess(capsys, monkeypatch):
    command = ["audit", "--epsilon", "8", "--rounds", "2", "--runs", "400"]
    assert main([*command, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert 0 < found["epsilon_lower_bound"] < found["epsilon"] == pytest.approx(8)
    sensitivity_halved(monkeypatch)
    assert main(command) == 1
    printed = capsys.readouterr().out
    assert "FAILED" in printed and "assumes an unsampled Gaussian mechanism" in printed


def test_an_audit_depends_on_its_seed_alone():
    first = audit(**QUICK, seed=1)
    torch.manual_seed(5)
    assert audit(**QUICK, seed=1) == first
    assert audit(**QUICK, seed=2).mu_lower_bound != first.mu_lower_bound


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"noise_multiplier": 0}, "no guarantee to audit"),
        ({"noise_multiplier": math.nan}, "noise_multiplier"),
        ({"noise_multiplier": 1, "epsilon": 1}, "either"),
        ({"runs": 3}, "runs"),
        ({"rounds": 0}, "rounds"),
        ({"rounds": 100_000}, "at most"),
        ({"unit": "fab"}, "unit"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(BenchError, match=message):
        audit(**arguments)

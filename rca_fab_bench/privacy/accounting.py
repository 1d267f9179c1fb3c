"""What a sequence of Gaussian releases costs, under replace-one adjacency.

Without sampling, releases with noise multipliers σ_i compose to one Gaussian mechanism with
μ = sqrt(Σ 1/σ_i²) (Dong, Roth and Su, 2022), whose (ε, δ) curve is exact (Balle and Wang, 2018).
With Poisson sampling, dp-accounting's privacy loss distributions give a tight upper bound.
"""

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from scipy.special import log_ndtr

from rca_fab_bench.errors import BenchError, import_extra

DELTA = 1e-5

Unit = Literal["client", "record"]
NoiseSite = Literal["server", "client"]


@dataclass(frozen=True, slots=True)
class Gaussian:
    """One release of a weighted sum of clipped contributions, with noise of `noise_multiplier` × sensitivity."""

    noise_multiplier: float
    unit: Unit = "client"
    sample_rate: float = 1.0
    nonnegative: bool = False
    noise_at: NoiseSite = "server"

    def __post_init__(self) -> None:
        if not 0 <= self.noise_multiplier < math.inf:
            raise BenchError(f"noise_multiplier must be finite and at least 0, not {self.noise_multiplier}")
        if not 0 < self.sample_rate <= 1:
            raise BenchError(f"sample_rate must be above 0 and at most 1, not {self.sample_rate}")
        if self.unit not in ("client", "record"):
            raise BenchError(f"unit must be 'client' or 'record', not {self.unit!r}")
        if self.noise_at not in ("server", "client"):
            raise BenchError(f"noise_at must be 'server' or 'client', not {self.noise_at!r}")
        if self.sampled and self.unit == "client" and self.noise_at == "client":
            raise BenchError(
                "an untrusted server sees which clients send, so sampling them would hide nothing"
            )

    @property
    def sampled(self) -> bool:
        return self.sample_rate < 1

    def sensitivity(self, clip: float, weight: float) -> float:
        """How far replacing one unit of this weight can move the sum (the paper's equation 2).

        Two vectors of norm at most C are at most 2C apart, or √2·C if neither has a negative entry.
        """
        return (math.sqrt(2) if self.nonnegative else 2.0) * clip * weight

    def noise_std(self, clip: float, weight: float) -> float:
        """The noise per coordinate that covers units of up to this weight (the paper's equation 3)."""
        return self.noise_multiplier * self.sensitivity(clip, weight)


def gaussian_mu(releases: Iterable[Gaussian]) -> float:
    """The μ of the releases' composition, with no credit for sampling."""
    return math.hypot(*(1 / r.noise_multiplier if r.noise_multiplier else math.inf for r in releases))


@functools.lru_cache(maxsize=1024)
def gaussian_epsilon(mu: float, delta: float = DELTA) -> float:
    """The least ε at which a μ-Gaussian mechanism is (ε, δ)-private; infinite when there is no noise."""
    _check_delta(delta)

    def holds(epsilon: float) -> bool:
        first = math.exp(log_ndtr(mu / 2 - epsilon / mu))
        second = math.exp(min(0.0, epsilon + log_ndtr(-mu / 2 - epsilon / mu)))
        return first - second <= delta

    if mu > 1e100:
        return math.inf
    return 0.0 if mu == 0 or holds(0.0) else _least(holds, 1e-13)


@functools.lru_cache(maxsize=1024)
def rdp_epsilon(mu: float, delta: float = DELTA) -> float:
    """The paper's looser bound (equation 4): Rényi orders 2 to 256, with T/σ² = μ²."""
    return min(order * mu * mu / 2 - math.log(delta) / (order - 1) for order in range(2, 257))


def exact_epsilon(releases: Iterable[Gaussian], delta: float = DELTA) -> float:
    """The ε of all the releases together."""
    counts = Counter(releases)
    unsampled = gaussian_epsilon(gaussian_mu(counts.elements()), delta)
    if math.isinf(unsampled) or not any(release.sampled for release in counts):
        return unsampled
    # Any grid gives an upper bound. One in proportion to ε is tight enough, and cannot exhaust memory.
    rough = _sampled_epsilon(frozenset(counts.items()), delta, grid=max(1e-3, unsampled * 1e-4))
    fine = _sampled_epsilon(frozenset(counts.items()), delta, grid=max(1e-4, min(rough, unsampled) * 2e-5))
    # The distributions cannot resolve a δ below about 1e-15. Sampling then gets no credit.
    return fine if fine < math.inf else unsampled


@functools.lru_cache(maxsize=1024)
def noise_for(
    epsilon: float,
    rounds: int = 1,
    *,
    delta: float = DELTA,
    sample_rate: float = 1.0,
    nonnegative: bool = False,
) -> float:
    """The noise multiplier at which `rounds` equal releases cost at most `epsilon`.

    To split a budget unevenly between unsampled releases, give one with share s the multiplier
    `noise_for(epsilon) / sqrt(s)`, with shares that sum to 1.
    """
    if not 1e-6 <= epsilon <= 1e6:
        raise BenchError(f"epsilon must be between 1e-6 and 1e6, not {epsilon}")
    check_rounds(rounds)
    _check_delta(delta)

    def holds(noise_multiplier: float) -> bool:
        release = Gaussian(noise_multiplier, sample_rate=sample_rate, nonnegative=nonnegative)
        if release.sampled:
            return exact_epsilon([release] * rounds, delta) <= epsilon
        return gaussian_epsilon(math.sqrt(rounds) / noise_multiplier, delta) <= epsilon

    # The margin keeps the caller's own rounding, as in a split budget, from overshooting the target.
    return _least(holds, 1e-10 if sample_rate == 1 else 2e-3) * (1 + 1e-8)


def check_rounds(rounds: int) -> None:
    if not isinstance(rounds, int) or not 1 <= rounds <= 1_000_000:
        raise BenchError(f"rounds must be a whole number from 1 to 1,000,000, not {rounds}")


def _check_delta(delta: float) -> None:
    if not 0 < delta < 1:
        raise BenchError(f"delta must be between 0 and 1, not {delta}")


@functools.lru_cache(maxsize=1024)
def _sampled_epsilon(counts: frozenset[tuple[Gaussian, int]], delta: float, grid: float) -> float:
    dp = import_extra("dp_accounting", "sampling")
    accountant = dp.pld.PLDAccountant(dp.NeighboringRelation.REPLACE_ONE, grid)
    for release, count in sorted(counts, key=repr):
        if release.sampled:
            # A sampled unit is also compared with its own absence, which non-negativity brings no closer,
            # so the noise is measured against the clip and not against the sensitivity.
            gaussian = dp.GaussianDpEvent(release.noise_std(clip=1, weight=1))
            accountant.compose(dp.PoissonSampledDpEvent(release.sample_rate, gaussian), count)
        else:
            # REPLACE_ONE doubles the sensitivity itself.
            accountant.compose(dp.GaussianDpEvent(2 * release.noise_multiplier), count)
    return float(accountant.get_epsilon(delta))


def _least(holds: Callable[[float], bool], tolerance: float) -> float:
    """The least positive number for which a monotone test holds, rounded up so that it does hold."""
    low, high = 0.0, 1.0
    while not holds(high):
        low, high = high, high * 2
    while high - low > tolerance * high:
        middle = (low + high) / 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high

"""What a sequence of Gaussian releases costs, under replace-one adjacency.

Without sampling, releases with noise multipliers σ_i compose to one Gaussian mechanism with
μ = sqrt(Σ 1/σ_i²) (Dong, Roth and Su, 2022), whose (ε, δ) curve is exact (Balle and Wang, 2018).
With Poisson sampling, dp-accounting's privacy loss distributions give a tight upper bound.
"""

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import log_ndtr

from rca_fab_bench.errors import BenchError, import_extra, real_number, whole_number

DELTA = 1e-5
MOST_ROUNDS = 1_000_000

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
        for name in ("noise_multiplier", "sample_rate"):
            object.__setattr__(self, name, real_number(name, getattr(self, name)))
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
    if not 0 < delta < 1:
        raise BenchError(f"delta must be between 0 and 1, not {delta}")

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
    # Sampling never costs privacy. Yet the distributions' bound can be the looser one: it gives non-negativity
    # no credit, and cannot resolve a δ below about 1e-15.
    return min(fine, unsampled)


def noise_for(
    epsilon: float,
    rounds: int = 1,
    *,
    delta: float = DELTA,
    sample_rate: float = 1.0,
    nonnegative: bool = False,
) -> float:
    """The noise multiplier at which `rounds` equal releases cost at most `epsilon`. See also `split_budget`."""
    epsilon, delta = real_number("epsilon", epsilon), real_number("delta", delta)
    if not 1e-6 <= epsilon <= 1e6:
        raise BenchError(f"epsilon must be between 1e-6 and 1e6, not {epsilon}")
    release = Gaussian(1.0, sample_rate=sample_rate, nonnegative=bool(nonnegative))
    # The margin keeps float64 rounding in the caller's own arithmetic from overshooting the target.
    return _least_noise(epsilon, whole_number("rounds", rounds, 1, MOST_ROUNDS), delta, release) * (1 + 1e-8)


def split_budget(
    epsilon: float, shares: Iterable[float], rounds: int | Iterable[int] = 1, *, delta: float = DELTA
) -> list[float]:
    """A noise multiplier for each share of a budget, so that all the releases together cost at most `epsilon`.

    Shares are parts of μ², and only their proportions count. Each is spread over `rounds` equal releases: one
    number for all shares, or one for each. Sampled releases stay within the budget, but earn no credit.
    """
    parts = [real_number("a share", share) for share in (shares if np.iterable(shares) else ())]
    total = sum(parts)
    if not (0 < total < math.inf and min(parts) > 0):
        raise BenchError(f"shares must be a list of finite numbers above 0, not {shares!r}")
    each = rounds if np.iterable(rounds) else [rounds] * len(parts)
    counts = [whole_number("rounds", count, 1, MOST_ROUNDS) for count in each]
    if len(counts) != len(parts):
        raise BenchError(f"rounds must be one number, or one for each of the {len(parts)} shares")
    # With this margin the budget holds even if the caller keeps the multipliers in float32.
    whole = noise_for(epsilon, delta=delta) * (1 + 1e-7)
    return [whole * math.sqrt(total / part * count) for part, count in zip(parts, counts, strict=True)]


@functools.lru_cache(maxsize=1024)
def _least_noise(epsilon: float, rounds: int, delta: float, release: Gaussian) -> float:
    def holds(sigma: float) -> bool:
        return exact_epsilon([replace(release, noise_multiplier=sigma)] * rounds, delta) <= epsilon

    unsampled = _least(lambda sigma: gaussian_epsilon(math.sqrt(rounds) / sigma, delta) <= epsilon, 1e-10)
    return min(unsampled, _least(holds, 2e-3)) if release.sampled else unsampled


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

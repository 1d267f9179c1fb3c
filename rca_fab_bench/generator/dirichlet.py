"""Dirichlet draws that hold for every positive concentration."""

import math

import numpy as np
from numpy.typing import NDArray

from rca_fab_bench.randomness import Keys, bits_at, normal, uniform


def dirichlet(keys: Keys, alpha: float, count: int) -> NDArray[np.float64]:
    """One draw from the symmetric Dirichlet distribution for each key: [keys, count]."""
    # Gamma(α) is Gamma(α + 1) × U^(1/α). At small α that underflows to zero for every class and its
    # logarithm overflows, so the logarithms stay multiplied by α until the largest has been taken out.
    scale = min(alpha, 1.0)
    logs = scale * _log_gamma(bits_at(keys, 0), alpha + 1, count)
    logs += scale / alpha * np.log(uniform(bits_at(keys, 1), count))
    with np.errstate(over="ignore"):
        weights = np.exp((logs - logs.max(axis=1, keepdims=True)) / scale)
    return weights / weights.sum(axis=1, keepdims=True)


def _log_gamma(keys: Keys, shape: float, count: int) -> NDArray[np.float64]:
    """Logarithms of Gamma(shape ≥ 1) draws, less a constant (Marsaglia and Tsang, 2000): [keys, count]."""
    d = shape - 1 / 3
    logs = np.full((len(keys), count), np.nan)
    attempt = 0
    while (pending := np.isnan(logs)).any():
        x = normal(bits_at(keys, 2 * attempt), count)
        u = uniform(bits_at(keys, 2 * attempt + 1), count)
        with np.errstate(invalid="ignore", divide="ignore"):  # a proposal of v ≤ 0 fails the test below
            log_v = 3 * np.log1p(x / (3 * math.sqrt(d)))
        accepted = pending & (np.log(u) < x * x / 2 + d * (log_v - np.expm1(log_v)))
        logs[accepted] = log_v[accepted]
        attempt += 1
    return logs

"""Clipping and noise: the paper's equations 1 and 3. `accounting.Gaussian` owns the sensitivity.

A unit (a client or a record) contributes a list of parts, clipped under one norm. Every part starts with
the axes [worlds, units, settings]; runs of one world share data and seed, and differ in their settings.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rca_fab_bench import randomness
from rca_fab_bench.errors import BenchError
from rca_fab_bench.privacy.accounting import Gaussian, Unit

# Past this norm a contribution counts as not finite: float32 could no longer scale it accurately.
LARGEST_NORM = 1e18


class Outer(NamedTuple):
    """The matrix `left ⊗ right` of two vectors, which the harness clips and sums without building it."""

    left: Tensor
    right: Tensor


Part = Tensor | Outer


@dataclass
class AdaptiveClip:
    """A clip that tracks a quantile of the contributions' norms (Andrew et al., 2021).

    Each release spends `share` of its budget on a noisy count of the unclipped contributions, then moves `value`.
    """

    value: float = 1.0
    quantile: float = 0.5
    learning_rate: float = 0.2
    share: float = 0.1

    def __post_init__(self) -> None:
        if not (0 < self.share < 1 and 0 <= self.quantile <= 1):
            raise BenchError(
                "an adaptive clip needs a share strictly between 0 and 1, and a quantile from 0 to 1"
            )

    def update(self, unclipped_fraction: float) -> None:
        self.value *= math.exp(-self.learning_rate * (min(max(unclipped_fraction, 0), 1) - self.quantile))


def clipped_sum(
    parts: Sequence[Part], clip: Tensor, weights: Tensor, nonnegative: bool
) -> tuple[list[Tensor], Tensor]:
    """Clip each unit's parts to `clip` [worlds, 1, settings] and sum them with `weights` [worlds, units, 1].

    Returns the sums [worlds, settings, ...] and the norms before clipping [worlds, units, settings].
    A contribution that is not finite adds nothing and has norm inf; raising would reveal it.
    """
    factors = [
        [_rows(factor, nonnegative) for factor in (part if isinstance(part, Outer) else [part])]
        for part in parts
    ]
    lengths = [[_norms(factor) for factor in part] for part in factors]
    norms = torch.stack([math.prod(part) for part in lengths]).square().sum(0).sqrt()  # type: ignore[misc]
    finite = norms < LARGEST_NORM
    for length in (length for part in lengths if len(part) > 1 for length in part):
        finite &= length < LARGEST_NORM  # One factor of a small product could still overflow.
    if not finite.all():
        norms = norms.where(finite, math.inf)
        factors = [[factor.where(finite[..., None], 0) for factor in part] for part in factors]
    # The margin covers float32 rounding, so that a clipped norm is never above the clip.
    scale = torch.where(norms > clip, clip / norms * (1 - 1e-6), 1.0) * weights
    sums = []
    for part, (first, *second) in zip(parts, factors, strict=True):
        scaled = first * scale[..., None].to(first.dtype)
        if isinstance(part, Outer):
            sums.append(scaled.permute(0, 2, 3, 1) @ second[0].transpose(1, 2).to(first.dtype))
        else:
            sums.append(scaled.sum(1).reshape(part.shape[0], *part.shape[2:]))
    return sums, norms


def unit_weights(
    sizes: Sequence[int], client_weights: Sequence[float] | None, unit: Unit, sample_rate: float
) -> NDArray[np.float64]:
    """The public weight of one unit in each client [clients]. A sample is divided by its expected size."""
    weights = np.array(sizes if client_weights is None else client_weights, np.float64)
    weights /= weights.sum() * sample_rate
    return weights / sizes if unit == "record" else weights


def noise_std(mechanism: Gaussian, clip: float, weights: NDArray[np.float64]) -> float:
    """The noise on the sum, given the `unit_weights`."""
    if mechanism.noise_at == "server":
        return mechanism.noise_std(clip, float(weights.max()))
    # Each client covers its own units. The sum of those independent Gaussians is itself Gaussian.
    return math.hypot(*(mechanism.noise_std(clip, weight) for weight in weights.tolist()))


def add_noise(sums: Sequence[Tensor], std: Tensor, keys: randomness.Keys) -> list[Tensor]:
    """Add independent noise of `std` [worlds, settings] to every coordinate, from each world's stream."""
    sizes = [total.shape[2:].numel() for total in sums]
    draws = torch.from_numpy(randomness.normal(keys, sum(sizes))).to(std.device).split(sizes, dim=1)
    return [
        total + (std[..., None] * draw[:, None]).to(total.dtype).view(total.shape)
        for total, draw in zip(sums, draws, strict=True)
    ]


def _rows(tensor: Tensor, nonnegative: bool) -> Tensor:
    rows = tensor.reshape(*tensor.shape[:3], -1)
    if rows.dtype != torch.float32:
        rows = rows.to(torch.float64 if rows.element_size() == 8 else torch.float32)
    return rows.clamp(min=0) if nonnegative else rows


def _norms(rows: Tensor) -> Tensor:
    return torch.linalg.vector_norm(rows, dim=-1, dtype=torch.float64)

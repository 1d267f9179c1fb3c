"""Clipping: the paper's equation 1.

A unit (a client or a record) contributes several parts, which are clipped under one norm. Every part here has the
units as its first axis, and is dense, sparse (coalesced COO), or an `Outer` of those.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from rca_fab_bench.errors import BenchError

# Past this norm a contribution counts as not finite: float32 could no longer scale it accurately.
LARGEST_NORM = 1e18


class Outer(NamedTuple):
    """The matrix `left ⊗ right` of two vectors, which the harness clips and sums without building it."""

    left: Tensor
    right: Tensor

    @property
    def shape(self) -> tuple[int, int]:
        return self.left.shape[-1], self.right.shape[-1]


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
    parts: Sequence[Part], weights: Tensor, clip: Tensor, nonnegative: bool
) -> tuple[list[Tensor], Tensor]:
    """The sum of the units' parts, each unit clipped to norm `clip` and weighted, and which units were clipped."""
    parts, weights, clipped = clipped_weights(parts, weights, clip, nonnegative)
    return weighted_sum(parts, weights), clipped


def clipped_weights(
    parts: Sequence[Part], weights: Tensor, clip: Tensor, nonnegative: bool
) -> tuple[list[Part], Tensor, Tensor]:
    """The parts to sum, the weights lowered so as to clip them, and which units were clipped.

    A contribution that is not finite adds nothing: raising an error would reveal it.
    """
    if nonnegative:
        parts = map_parts(lambda factor: _map_values(torch.relu, factor), parts)
    norms = torch.stack([_part_norms(part) for part in parts]).square().sum(0).sqrt()
    norms = norms.where(norms < LARGEST_NORM, math.inf)
    # The margin covers float32 rounding, so that a clipped norm is never above the clip.
    scales = torch.where(norms > clip, clip / norms * (1 - 1e-6), 1.0)
    finite = map_parts(lambda factor: _map_values(torch.nan_to_num, factor), parts)
    # A message that was scaled to the clip already is above it or below by rounding, which varies by CPU.
    return finite, weights * scales, norms > clip * (1 + 1e-5)


def weighted_sum(parts: Sequence[Part], weights: Tensor) -> list[Tensor]:
    """Each part summed over the units, with `weights` [units]."""
    return [_summed(part, weights) for part in parts]


def map_parts(function: Callable[[Tensor], Tensor], parts: Sequence[Part]) -> list[Part]:
    return [Outer(*map(function, part)) if isinstance(part, Outer) else function(part) for part in parts]


def factors(parts: Sequence[Part]) -> list[Tensor]:
    return [factor for part in parts for factor in (part if isinstance(part, Outer) else [part])]


def _part_norms(part: Part) -> Tensor:
    if not isinstance(part, Outer):
        return _norms(part)
    left, right = map(_norms, part)
    # One factor of a small product could still overflow.
    return (left * right).where(torch.maximum(left, right) < LARGEST_NORM, math.inf)


def _norms(tensor: Tensor) -> Tensor:
    if not tensor.is_sparse:
        return torch.linalg.vector_norm(tensor.unsqueeze(-1).flatten(1), dim=1, dtype=torch.float64)
    squares = _norms(tensor.values()).square()
    return squares.new_zeros(len(tensor)).index_add(0, tensor.indices()[0], squares).sqrt()


def _summed(part: Part, weights: Tensor) -> Tensor:
    if isinstance(part, Outer):
        left = _scaled(part.left, weights).T
        if not (left.is_sparse and part.right.is_sparse):
            return left @ part.right
        with warnings.catch_warnings(
            action="ignore"
        ):  # torch says that the format it goes through is in beta
            return left @ part.right
    return (
        _scaled(part, weights).sum(0) if part.is_sparse else torch.tensordot(weights.to(part.dtype), part, 1)
    )


def _scaled(tensor: Tensor, scales: Tensor) -> Tensor:
    if tensor.is_sparse:
        return _map_values(lambda values: _scaled(values, scales[tensor.indices()[0]]), tensor)
    return tensor * scales.to(tensor.dtype).view(-1, *[1] * (tensor.ndim - 1))


def _map_values(function: Callable[[Tensor], Tensor], tensor: Tensor) -> Tensor:
    if not tensor.is_sparse:
        return function(tensor)
    values = function(tensor.values())
    return torch.sparse_coo_tensor(
        tensor.indices(), values, tensor.shape, check_invariants=False, is_coalesced=True
    )

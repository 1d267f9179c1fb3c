"""Noise and samples that nobody can repeat, from the system's entropy. They are for models that leave the machine."""

import math
import secrets
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# Points of the grid in one standard deviation of the noise.
GRID = 2**30
# A discrete Gaussian this much wider than a continuous one is, but for an error below 1e-800, the continuous one
# rounded at random (Peikert, 2010). So the continuous one's exact ε holds.
SMOOTHING = 10


def noised(sums: Sequence[Tensor], std: float, multiplier: float) -> list[Tensor]:
    """`sums` with Gaussian noise of `std`, which is `multiplier` times their sensitivity.

    The low bits of a sum of floats can give its terms away. So the sums are rounded to a grid, and OpenDP adds whole
    steps, sampled exactly. Rounding can part two neighbouring sums by another √count steps, which the noise covers too.
    """
    from opendp import domains, measurements, metrics, mod  # slow to import

    flat = torch.cat([total.flatten() for total in sums]).cpu().double().numpy()
    steps = np.rint(flat * (GRID / std)).clip(-(2.0**62), 2.0**62).astype(np.int64)
    mod.enable_features("contrib")
    sampler = measurements.make_gaussian(
        domains.vector_domain(domains.atom_domain(T="i64")),
        metrics.l2_distance(T="f64"),
        GRID + multiplier * math.sqrt(len(steps)) + SMOOTHING,
    )
    noisy = torch.from_numpy(np.array(sampler(steps), np.float64) * (std / GRID))
    pieces = noisy.split_with_sizes([total.numel() for total in sums])
    return [piece.view(total.shape).to(total.device) for piece, total in zip(pieces, sums, strict=True)]


def uniform(count: int) -> NDArray[np.float64]:
    """The upper ends of 2⁵² equal parts of 0 to 1, so that one is below a rate with at most that chance."""
    return ((np.frombuffer(secrets.token_bytes(8 * count), np.uint64) >> np.uint64(12)) + 1) * 2.0**-52

"""One private release from start to end: the secret sample, the clipped sum and the noise (the paper's equation 3).

`accounting.Gaussian` owns the sensitivity, and `clipping.clipped_sum` bounds each unit's part in the sum.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from rca_fab_bench import randomness
from rca_fab_bench.privacy import secret
from rca_fab_bench.privacy.accounting import Gaussian
from rca_fab_bench.privacy.clipping import Part, map_parts


@dataclass(frozen=True)
class Release:
    """A mean over the clients of these `sizes`, which count by `shares` that sum to 1. All of this is public.

    `count_share` of the budget goes to the count that an adaptive clip needs. Two queries with shares s of 1/σ²
    and multipliers σ/√s together cost what one release at σ does.

    The sample and the noise follow from a public key, as a benchmark needs, unless they are `secret`.
    """

    gaussian: Gaussian
    clip: float
    sizes: tuple[int, ...]
    shares: tuple[float, ...]
    count_share: float = 0.0
    secret: bool = False

    @functools.cached_property
    def noise_std(self) -> float:
        """The noise on each coordinate of the mean."""
        return self._noise_std(self.gaussian, self.clip) / math.sqrt(1 - self.count_share)

    def weights(self, key: Callable[[str], int]) -> NDArray[np.float64]:
        """Each unit's weight in the sum, which is 0 outside the secret sample. `key` names a random stream."""
        weights = np.array(self._unit_weights())
        if self.gaussian.unit == "record":
            weights = weights.repeat(self.sizes)
        if self.gaussian.sampled:
            draws = (
                secret.uniform(len(weights))
                if self.secret
                else randomness.uniform(key("sample"), len(weights))
            )
            weights *= draws < self.gaussian.sample_rate
        return weights

    def precise(self, parts: Sequence[Part]) -> list[Any]:
        """In float32, the rounding of a sum over many records could outweigh one record's part in it."""
        return map_parts(Tensor.double, parts) if self.secret else list(parts)

    def noisy_mean(
        self, clipped_sums: Sequence[Tensor], normals: Callable[[], Sequence[Tensor]]
    ) -> list[Tensor]:
        """Every coordinate gets noise of its own, so a sparse sum becomes dense. `normals` draws the public kind."""
        sums, std = [total.to_dense() for total in clipped_sums], self.noise_std
        if std and self.secret:
            sums = secret.noised(sums, std, self.gaussian.noise_multiplier / math.sqrt(1 - self.count_share))
        elif std:
            sums = [torch.add(total, noise, alpha=std) for total, noise in zip(sums, normals(), strict=True)]
        return [total.float() for total in sums]

    def noisy_unclipped_fraction(
        self, weights: NDArray[np.float64], clipped: NDArray[np.bool_], key: Callable[[str], int]
    ) -> float:
        """Centred, a unit's bit is a contribution of norm 1/2, and sampling can treat it like any other."""
        std = self._noise_std(replace(self.gaussian, nonnegative=False), 0.5) / math.sqrt(self.count_share)
        fraction = 0.5 + float(weights @ (0.5 - clipped))
        if std and self.secret:
            multiplier = self.gaussian.noise_multiplier / math.sqrt(self.count_share)
            return secret.noised([torch.tensor(fraction, dtype=torch.float64)], std, multiplier)[0].item()
        return fraction + std * randomness.normal(key("quantile"), 1).item()

    def _unit_weights(self) -> list[float]:
        """The weight of one unit in each client. A sample is divided by its expected size."""
        rate, per_record = self.gaussian.sample_rate, self.gaussian.unit == "record"
        return [
            share / rate / (size if per_record else 1)
            for share, size in zip(self.shares, self.sizes, strict=True)
        ]

    def _noise_std(self, gaussian: Gaussian, clip: float) -> float:
        weights = self._unit_weights()
        # Where each client covers its own units, the sum of those independent Gaussians is itself Gaussian.
        return gaussian.noise_std(
            clip, max(weights) if gaussian.noise_at == "server" else math.hypot(*weights)
        )


def standard_normals(keys: ArrayLike, like: Sequence[Tensor]) -> list[Tensor]:
    """Independent numbers in the shapes of `like`, from the stream of a key. Several keys add a first axis."""
    sizes, step = [tensor.numel() for tensor in like], 16_384  # few enough at a time to stay in cache
    pieces = [
        randomness.normal(keys, min(step, sum(sizes) - start), start) for start in range(0, sum(sizes), step)
    ]
    drawn = torch.from_numpy(np.concatenate(pieces, -1, dtype=np.float32)).split_with_sizes(sizes, -1)
    return [
        each.view((*np.shape(keys), *tensor.shape)).to(tensor.device)
        for each, tensor in zip(drawn, like, strict=True)
    ]

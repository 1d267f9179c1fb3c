"""One release from start to end: the secret sample, the clipped sum and the noise."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rca_fab_bench import randomness
from rca_fab_bench.privacy import mechanism
from rca_fab_bench.privacy.accounting import Gaussian

# A plain mean is this release with an infinite clip.
NO_NOISE = Gaussian(0.0)


class Release:
    """A weighted mean for each of a grid of runs [worlds, settings], listed world by world.

    The runs' `gaussians` may differ only in their noise. `keys(purpose)` gives each world's stream, and a sampled
    release has one world. `quantile_share` of the budget goes to the count that an adaptive clip needs.
    """

    def __init__(
        self,
        gaussians: Sequence[Gaussian],
        clips: Sequence[float],
        quantile_share: float,
        sizes: Sequence[int],
        client_weights: Sequence[float] | None,
        keys: Callable[[str], randomness.Keys],
        worlds: int,
        device: torch.device,
    ) -> None:
        self._gaussians, self._share, self._keys = gaussians, quantile_share, keys
        self._worlds, self._device = worlds, device
        self._clips = self._grid(clips)[:, None]
        self._sums: list[Tensor] = []
        self._clipped: list[Tensor] = []
        self._unclipped_weight: Tensor | float = 0.5

        unit, sample_rate = gaussians[0].unit, gaussians[0].sample_rate
        self._public_weights = mechanism.unit_weights(sizes, client_weights, unit, sample_rate)
        self._weights = np.repeat(self._public_weights, sizes) if unit == "record" else self._public_weights
        self.noise_stds = self._stds(gaussians, clips, 1 - quantile_share)
        self.units = np.arange(len(self._weights))
        if sample_rate < 1:
            chosen = randomness.uniform(keys("sample")[0], len(self.units)) < sample_rate
            self._weights = self._weights * chosen
            # An empty sample must look like any other, so one unit runs, with weight 0, to give the shape.
            self.units = self.units[chosen] if chosen.any() else self.units[:1]

    def add(self, parts: Sequence[mechanism.Part], units: NDArray[np.int64]) -> Tensor:
        """Take in the contributions of some of `self.units`. Returns which of them a plain mean cannot use."""
        weights = torch.from_numpy(self._weights[units, None]).to(self._device)
        terms, norms = mechanism.clipped_sum(parts, self._clips, weights, self._gaussians[0].nonnegative)
        self._sums = [a + b for a, b in zip(self._sums, terms, strict=True)] if self._sums else terms
        # A message that was scaled to the clip already is above it or below by rounding, which varies by CPU.
        self._clipped.append(norms > self._clips * (1 + 1e-5))
        if self._share:
            # Centred, the bit is a contribution of norm 1/2, and sampling can treat it like any other.
            self._unclipped_weight += ((0.5 - self._clipped[-1].double()) * weights).sum(1)
        return torch.minimum(norms, self._clips) == math.inf

    def means(self) -> list[Tensor]:
        """The noised means [worlds, settings, ...]."""
        if not any(self.noise_stds):
            return self._sums
        return mechanism.add_noise(self._sums, self._grid(self.noise_stds), self._keys("noise"))

    def unclipped_fractions(self) -> list[float]:
        """Each run's noised answer to the adaptive clip's query."""
        signed = [replace(gaussian, nonnegative=False) for gaussian in self._gaussians]
        stds = self._grid(self._stds(signed, [0.5] * len(signed), self._share))
        [noised] = mechanism.add_noise(
            [torch.as_tensor(self._unclipped_weight)], stds, self._keys("quantile")
        )
        return noised.flatten().tolist()

    def clipped_fractions(self) -> list[float]:
        """Each run's fraction of clipped units. It has no noise, so it must never reach a method."""
        return [count / len(self.units) for count in torch.cat(self._clipped, 1).sum(1).flatten().tolist()]

    def _stds(self, gaussians: Sequence[Gaussian], clips: Sequence[float], share: float) -> list[float]:
        """Queries with shares s of 1/σ² and multipliers σ/√s together cost what one release at σ does."""
        pairs = list(zip(gaussians, clips, strict=True))
        stds = {
            pair: mechanism.noise_std(*pair, self._public_weights) / math.sqrt(share)
            for pair in set(pairs)
            if pair[0].noise_multiplier
        }
        return [stds.get(pair, 0.0) for pair in pairs]

    def _grid(self, values: Sequence[float]) -> Tensor:
        return torch.from_numpy(np.array(values).reshape(self._worlds, -1)).to(self._device)

"""The softmax model on reweighted features, and a site's own part of it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rca_fab_bench.errors import MethodError
from rca_fab_bench.features.reweighting import Reweighting


@dataclass(frozen=True, eq=False)
class Offset:
    """What a site adds to the shared model's weights: a NumPy or SciPy array [classes, features]."""

    weights: Any


@dataclass(frozen=True, eq=False)
class Linear:
    """`weights` [classes, features] for the run's features, after a `reweighting` if there is one."""

    weights: NDArray[np.float32]
    reweighting: Reweighting | None = None
    offset: Any = None

    def plus(self, offset: Offset) -> Self:
        """A site's own model. It shares this one's weights, so that hundreds of them need little memory."""
        if offset.weights.shape != self.weights.shape:
            raise MethodError(
                f"an Offset must be {list(self.weights.shape)}, not {list(offset.weights.shape)}"
            )
        return replace(self, offset=offset.weights)

    def scores(self, features: Any) -> NDArray[np.float32]:
        """Logits [records, classes] for the run's features."""
        x = self.reweighting(features) if self.reweighting else features
        scores = x @ self.weights.T
        return scores if self.offset is None else np.asarray(scores + x @ self.offset.T)

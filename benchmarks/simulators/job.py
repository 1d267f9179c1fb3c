"""One FedAvg run as plain arrays, so that any simulator can repeat it exactly."""

from dataclasses import dataclass

import numpy as np

BATCH_SIZE = 32


@dataclass
class Job:
    """Local-only and centralized training are one round with one client.

    `weights` is [softmax weights], or a two-layer network's parameters. `x` and `y` go by client, and `orders`
    by round and client, as [epochs, records]. A private job clips to norm 1, and `noise` holds standard normal draws
    [rounds, classes, features].
    """

    x: list[np.ndarray]
    y: list[np.ndarray]
    weights: list[np.ndarray]
    orders: list[list[np.ndarray]]
    lrs: list[float]
    noise_multiplier: float | None = None
    noise: np.ndarray | None = None

    @property
    def shares(self) -> np.ndarray:
        """Each client's weight in the mean."""
        sizes = np.array(list(map(len, self.y)), np.float32)
        return sizes / sizes.sum()

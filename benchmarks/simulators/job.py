"""One FedAvg run as plain arrays, so that a simulator in any environment can repeat it exactly."""

import pickle
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

BATCH_SIZE = 32


@dataclass
class Job:
    """Local-only and centralized training are one round with one client.

    `weights` is [softmax weights], or a two-layer network's parameters. `orders` is [rounds, clients, epochs,
    records]. A private job clips to norm 1, and `noise` holds standard normal draws [rounds, classes, features].
    """

    x: np.ndarray
    y: np.ndarray
    weights: list[np.ndarray]
    orders: np.ndarray
    lrs: list[float]
    noise_multiplier: float | None = None
    noise: np.ndarray | None = None


def serve(simulate: Callable[[Job], list[np.ndarray]]) -> None:
    """Time `simulate` on the jobs in the file argv[1], warm, and write the seconds and the models to argv[2]."""
    jobs, repeats = pickle.loads(Path(sys.argv[1]).read_bytes())
    seconds = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        models = [simulate(job) for job in jobs]
        seconds.append(time.perf_counter() - start)
    Path(sys.argv[2]).write_bytes(pickle.dumps((min(seconds), models)))

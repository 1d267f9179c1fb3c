"""FedAvgM (Hsu, Qi and Brown, 2019): FedAvg with momentum at the server."""

import torch
from torch import Tensor

from rca_fab_bench import Federation, initial_weights
from rca_fab_bench.baselines.fedavg import update


def fedavgm(
    fed: Federation,
    momentum: float = 0.9,
    server_lr: float = 2.0,
    rounds: int = 12,
    epochs: int = 2,
    lr: float = 0.5,
) -> Tensor:
    weights = initial_weights(fed)
    velocity = torch.zeros_like(weights)
    for _ in range(rounds):
        velocity = momentum * velocity + fed.mean(update, weights, epochs=epochs, lr=lr)
        weights += server_lr * velocity
    return weights

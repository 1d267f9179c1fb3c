"""FedAdam (Reddi et al., 2021): Adam at the server, on the clients' mean update."""

import torch
from torch import Tensor

from rca_fab_bench import Federation, initial_weights
from rca_fab_bench.baselines.fedavg import update


def fedadam(
    fed: Federation,
    server_lr: float = 0.3,
    beta1: float = 0.5,
    beta2: float = 0.99,
    tau: float = 1e-3,
    rounds: int = 12,
    epochs: int = 2,
    lr: float = 0.5,
) -> Tensor:
    weights = initial_weights(fed)
    first, second = torch.zeros_like(weights), torch.full_like(weights, tau**2)
    for _ in range(rounds):
        step = fed.mean(update, weights, epochs=epochs, lr=lr)
        first = beta1 * first + (1 - beta1) * step
        second = beta2 * second + (1 - beta2) * step**2
        weights += server_lr * first / (second.sqrt() + tau)
    return weights

"""FedAvg (McMahan et al., 2017), as in the paper's section 2.4."""

from torch import Tensor

from rca_fab_bench import Client, Federation, batched, initial_weights, local_sgd


@batched
def update(client: Client, weights: Tensor, epochs: int, lr: float) -> Tensor:
    return local_sgd(client, weights, epochs=epochs, lr=lr) - weights


def fedavg(fed: Federation, rounds: int = 12, epochs: int = 2, lr: float = 0.5) -> Tensor:
    weights = initial_weights(fed)
    for _ in range(rounds):
        weights += fed.mean(update, weights, epochs=epochs, lr=lr)
    return weights

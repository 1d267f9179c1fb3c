"""FedProx (Li et al., 2020): local training that is pulled back towards the server's model."""

from torch import Tensor

from rca_fab_bench import Client, Federation, batched, initial_weights, local_sgd


@batched
def update(client: Client, weights: Tensor, epochs: int, lr: float, mu: float) -> Tensor:
    return local_sgd(client, weights, epochs=epochs, lr=lr, proximal=mu) - weights


def fedprox(fed: Federation, mu: float = 0.001, rounds: int = 12, epochs: int = 2, lr: float = 0.5) -> Tensor:
    """Each client's loss gains `mu`/2 × its squared distance from the server's model."""
    weights = initial_weights(fed)
    for _ in range(rounds):
        weights += fed.mean(update, weights, epochs=epochs, lr=lr, mu=mu)
    return weights

"""Local-only training: each fab trains on its own records and sends nothing (the paper's section 2.3)."""

from torch import Tensor

from rca_fab_bench import Client, Federation, LocalModels, batched, initial_weights, local_sgd


@batched
def train(client: Client, epochs: int, lr: float) -> Tensor:
    return local_sgd(client, initial_weights(client), epochs=epochs, lr=lr)


def local(fed: Federation, epochs: int = 24, lr: float = 0.5) -> LocalModels:
    return fed.local(train, epochs=epochs, lr=lr)

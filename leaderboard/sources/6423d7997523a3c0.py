"""Ditto (Li et al., 2021): beside FedAvg, each client trains a model of its own, pulled towards the shared one."""

from torch import Tensor

from rca_fab_bench import Client, Federation, Personalised, initial_weights, local_sgd


def update(client: Client, weights: Tensor, epochs: int, lr: float, pull: float) -> Tensor:
    own = client.state.get("own", weights)
    client.state["own"] = local_sgd(
        client, own, epochs=epochs, lr=lr, proximal=pull, correction=pull * (own - weights)
    )
    return local_sgd(client, weights, epochs=epochs, lr=lr) - weights


def own_model(client: Client) -> Tensor:
    return client.state["own"]


def ditto(
    fed: Federation, rounds: int = 12, epochs: int = 2, lr: float = 0.5, pull: float = 0.01
) -> Personalised:
    weights = initial_weights(fed)
    for _ in range(rounds):
        weights += fed.mean(update, weights, epochs=epochs, lr=lr, pull=pull)
    return Personalised(weights, fed.local(own_model))

"""SCAFFOLD (Karimireddy et al., 2020, option II): control variates cancel each client's drift."""

import math

import torch
from torch import Tensor

from rca_fab_bench import Client, Federation, batched, initial_weights, local_sgd

BATCH_SIZE = 32


@batched
def update(client: Client, weights: Tensor, control: Tensor, epochs: int, lr: float) -> tuple[Tensor, Tensor]:
    """The changes in the weights and in this client's control variate, each [classes, features]."""
    own = client.state.get("control", torch.zeros_like(control))
    trained = local_sgd(
        client, weights, epochs=epochs, lr=lr, batch_size=BATCH_SIZE, correction=control - own
    )
    steps = epochs * math.ceil(client.n_records / BATCH_SIZE)
    change = (weights - trained) / (steps * lr) - control
    client.state["control"] = own + change
    return trained - weights, change


def scaffold(
    fed: Federation, server_lr: float = 2.0, rounds: int = 12, epochs: int = 2, lr: float = 0.5
) -> Tensor:
    weights = initial_weights(fed)
    control = torch.zeros_like(weights)
    for _ in range(rounds):
        step, change = fed.mean(update, weights, control, epochs=epochs, lr=lr)
        weights += server_lr * step
        control += change
    return weights

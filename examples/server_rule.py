"""A new server rule: a trimmed mean of the clients' updates, with momentum."""

import torch

import rca_fab_bench as rfb


@rfb.batched
def update(client, weights, lr):
    return rfb.local_sgd(client, weights, epochs=2, lr=lr) - weights


def trimmed_momentum(fed, rounds=12, lr=0.5, momentum=0.7, trim=1):
    weights, velocity = rfb.initial_weights(fed), 0
    for _ in range(rounds):
        updates = torch.stack(fed.gather(update, weights, lr=lr)).sort(dim=0).values
        velocity = momentum * velocity + updates[trim : fed.n_clients - trim].mean(dim=0)
        weights += velocity
    return weights

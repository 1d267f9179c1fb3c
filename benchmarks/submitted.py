"""Two methods as a third party would submit them, for `peers.py` to time."""

from torch import nn

import rca_fab_bench as rfb


@rfb.batched
def train(client, model, lr):
    return rfb.local_sgd(client, model, epochs=2, lr=lr)


def decaying(fed, rounds=12):
    weights = rfb.initial_weights(fed)
    for t in range(rounds):
        weights = fed.mean(train, weights, lr=0.5 * (1 - t / rounds))
    return weights


def two_layers(fed, rounds=12):
    network = nn.Sequential(nn.Linear(fed.n_features, 32), nn.ReLU(), nn.Linear(32, fed.n_classes))
    for _ in range(rounds):
        network = fed.mean(train, network, lr=0.5)
    return network

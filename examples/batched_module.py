"""An nn.Module through local_sgd. With @rfb.batched, all clients and seeds train at once."""

from torch import nn

import rca_fab_bench as rfb


@rfb.batched
def train(client, network, lr):
    return rfb.local_sgd(client, network, epochs=2, lr=lr)


def batched_network(fed, rounds=12, hidden=32, lr=0.5):
    network = nn.Sequential(nn.Linear(fed.n_features, hidden), nn.Tanh(), nn.Linear(hidden, fed.n_classes))
    for _ in range(rounds):
        network = fed.mean(train, network, lr=lr)
    return network

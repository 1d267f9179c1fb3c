"""A Flower strategy as the server's rule. It needs the `flower` extra, and starts neither Ray nor a server."""

from flwr.serverapp.strategy import FedAvgM

import rca_fab_bench as rfb


@rfb.batched
def train(client, weights, lr):
    return rfb.local_sgd(client, weights, epochs=2, lr=lr)


def flower_momentum(fed, rounds=12, lr=0.5, momentum=0.7):
    strategy = FedAvgM(server_momentum=momentum)
    return rfb.run_flower(fed, strategy, train, rfb.initial_weights(fed), rounds=rounds, lr=lr)

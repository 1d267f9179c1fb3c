"""A new client rule with state: each client sends its largest changes, and saves the rest for later rounds."""

import torch

import rca_fab_bench as rfb


@rfb.batched
def sparse_update(client, weights, k):
    owed = client.state.get("unsent", 0) + rfb.local_sgd(client, weights, epochs=2) - weights
    owed = owed.flatten()
    places = owed.abs().topk(k).indices
    client.state["unsent"] = owed.scatter(0, places, 0.0).view_as(weights)
    return places.int(), owed.gather(0, places)


def error_feedback(fed, rounds=12, k=64):
    weights = rfb.initial_weights(fed)
    for _ in range(rounds):
        total = torch.zeros(weights.numel())
        for places, values in fed.gather(sparse_update, weights, k=k):
            total[places] += values
        weights += total.view_as(weights) / fed.n_clients
    return weights

"""Any nn.Module, trained by ordinary PyTorch code with autograd and torch.optim."""

import torch
from torch import nn


class Network(nn.Module):
    def __init__(self, features, hidden, classes):
        super().__init__()
        self.hidden = nn.Linear(features, hidden)
        self.dropout = nn.Dropout(0.1)
        self.output = nn.Linear(hidden, classes)

    def forward(self, x):
        return self.output(self.dropout(self.hidden(x).relu()))


def train(client, network, lr):
    optimizer = torch.optim.Adam(network.parameters(), lr=lr)
    for x, y in client.batches(size=32, epochs=1):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(x), y).backward()
        optimizer.step()
    return network


def adam_network(fed, rounds=12, hidden=32, lr=0.01):
    network = Network(fed.n_features, hidden, fed.n_classes)
    for _ in range(rounds):
        network = fed.mean(train, network, lr=lr)
    return network

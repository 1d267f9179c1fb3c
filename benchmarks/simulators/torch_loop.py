"""FedAvg as a plain loop on `nn.Linear` and `torch.optim`. The other torch simulators borrow its pieces."""

import numpy as np
import torch
from simulators.job import BATCH_SIZE, Job
from torch import nn


def network(weights: list[np.ndarray]) -> nn.Module:
    if len(weights) == 1:
        model = nn.Linear(*weights[0].shape[::-1], bias=False)
    else:
        model = nn.Sequential(
            nn.Linear(*weights[0].shape[::-1]), nn.ReLU(), nn.Linear(*weights[2].shape[::-1])
        )
    load(model, weights)
    return model


def load(model: nn.Module, weights: list[np.ndarray]) -> None:
    for parameter, values in zip(model.parameters(), weights, strict=True):
        parameter.data.copy_(torch.as_tensor(values))


def unload(model: nn.Module) -> list[np.ndarray]:
    return [parameter.detach().numpy().copy() for parameter in model.parameters()]


def batches(job: Job, t: int, client: int):
    x, y = torch.from_numpy(job.x[client]), torch.from_numpy(job.y[client])
    for order in torch.from_numpy(job.orders[t][client]):
        yield from zip(x[order].split(BATCH_SIZE), y[order].split(BATCH_SIZE), strict=True)


def train(model: nn.Module, weights: list[np.ndarray], job: Job, t: int, client: int) -> list[np.ndarray]:
    load(model, weights)
    optimizer = torch.optim.SGD(model.parameters(), lr=job.lrs[t])
    for x, y in batches(job, t, client):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    return unload(model)


def simulate(job: Job) -> list[np.ndarray]:
    weights, model, clients = job.weights, network(job.weights), len(job.x)
    for t in range(len(job.orders)):
        trained = [train(model, weights, job, t, client) for client in range(clients)]
        updates = [np.stack(layers) - start for start, *layers in zip(weights, *trained, strict=True)]
        if job.noise is not None:
            clipped = updates[0] / np.maximum(1, np.linalg.norm(updates[0], axis=(1, 2), keepdims=True))
            updates = [clipped + 2 * job.noise_multiplier / clients * job.noise[t]]
        weights = [
            start + np.tensordot(job.shares, update, 1)
            for start, update in zip(weights, updates, strict=True)
        ]
    return weights

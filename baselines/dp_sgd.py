"""Record-level DP-SGD (Abadi et al., 2016) on the softmax model, one step a round."""

from typing import Literal

import torch
from torch import Tensor

from rca_fab_bench import Federation, Outer, Record, batched, noise_for


@batched
def gradient(record: Record, weights: Tensor) -> Outer:
    """The gradient of one record's cross-entropy [classes, features]."""
    return record.outer(record.dot(weights).softmax(0) - record.one_hot)


def dp_sgd(
    fed: Federation,
    epsilon: float = 3.56,
    clip: float = 0.3,
    rounds: int = 40,
    lr: float = 8.0,
    momentum: float = 0.8,
    sample_rate: float = 1.0,
    noise_at: Literal["server", "client"] = "server",
) -> Tensor:
    """With `noise_at="client"` each fab adds its own noise, and the server need not be trusted."""
    sigma = noise_for(epsilon, rounds, sample_rate=sample_rate)
    weights = torch.zeros(fed.n_classes, fed.n_features, device=fed.device)
    velocity = torch.zeros_like(weights)
    for _ in range(rounds):
        velocity = momentum * velocity + fed.private_mean(
            gradient,
            weights,
            clip=clip,
            noise_multiplier=sigma,
            unit="record",
            sample_rate=sample_rate,
            noise_at=noise_at,
        )
        weights -= lr * velocity
    return weights

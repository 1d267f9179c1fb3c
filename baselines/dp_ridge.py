"""Record-level private ridge regression from a few releases."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from rca_fab_bench import Federation, Outer, Record, batched, noise_for


@batched
def cross_moment(record: Record) -> Outer:
    return Outer(record.one_hot, record.x[:-1])


def dp_ridge(fed: Federation, epsilon: float = 3.56) -> Tensor:
    sums = fed.private_mean(cross_moment, clip=1, noise_multiplier=noise_for(epsilon), unit="record")
    centroids = normalize(sums)
    return pad(normalize(centroids - torch.mean(centroids, 0)), (0, 1))

"""Client-level private class centroids from a few releases."""

from torch import Tensor
from torch.nn.functional import normalize, pad

from rca_fab_bench import Client, Federation, batched, noise_for


@batched
def centroids(client: Client) -> Tensor:
    x = client.x[:, :-1]
    means = client.one_hot.T @ (x - x.mean(0)) / (client.one_hot.sum(0)[:, None] + 5)
    return normalize(means.clamp(min=0).square().flatten(), dim=0).view_as(means)


def dp_centroids(fed: Federation, epsilon: float = 3.56) -> Tensor:
    release = fed.private_mean(centroids, clip=1, noise_multiplier=noise_for(epsilon), nonnegative=True)
    return pad(release, (0, 1))

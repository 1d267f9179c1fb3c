"""One-shot ridge regression on the labels. Its statistics add up, so skew between clients changes nothing."""

import torch
from torch import Tensor

from rca_fab_bench import BenchError, Client, Federation, batched

# The server's matrices grow with the square of the width, and its time with the cube.
MOST_FEATURES = 8192


@batched
def moments(client: Client) -> tuple[Tensor, Tensor]:
    """The upper triangle of the mean of x xᵀ, and the mean of y xᵀ [classes, features]."""
    rows, columns = torch.triu_indices(client.n_features, client.n_features, device=client.device)
    x = client.x / client.n_records
    return (x.T @ client.x)[rows, columns], client.one_hot.T @ x


def ridge(fed: Federation, penalty: float = 1.0, balanced: bool = True) -> Tensor:
    if fed.n_features > MOST_FEATURES:
        raise BenchError(f"ridge takes at most {MOST_FEATURES:,} features, not {fed.n_features:,}")
    triangle, cross = (moment.double() for moment in fed.mean(moments))
    gram = triangle.new_empty(fed.n_features, fed.n_features)
    rows, columns = torch.triu_indices(*gram.shape, device=fed.device)
    gram[rows, columns] = gram[columns, rows] = triangle
    shares = cross[:, -1:]
    means = cross[:, :-1] / shares.clamp(min=1e-30)
    priors = (shares > 0) / (shares > 0).sum().double() if balanced else shares
    centre = (priors * means).sum(0)
    covariance = gram[:-1, :-1] + means.T @ ((priors - shares) * means) - centre.outer(centre)
    covariance.diagonal().add_(penalty / sum(fed.sizes))
    slopes = torch.linalg.solve(covariance, (priors * (means - centre)).T).T
    return torch.cat([slopes, priors - slopes @ centre[:, None]], 1).float()

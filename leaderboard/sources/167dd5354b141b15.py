"""One-shot ridge regression on the labels. Its statistics add up, so skew between clients changes nothing."""

import torch
from torch import Tensor

from rca_fab_bench import BenchError, Client, Federation
from rca_fab_bench.baselines.zero_shot import zero_shot

# The server's matrices grow with the square of the width, and its time with the cube.
MOST_FEATURES = 8192


def moments(client: Client) -> tuple[Tensor, Tensor]:
    """The upper triangle of the mean of x xᵀ, and the mean of y xᵀ [classes, features]."""
    x = client.x.to_dense()
    # Hashed n-grams are wide and nearly all zeros. Skipping those is five times as fast.
    sparse = client.n_features > 256 and x.count_nonzero() < x.numel() / 10
    gram = (x.to_sparse() if sparse else x).T @ x
    triangle = torch.cat([row[first:] for first, row in enumerate(gram)])
    return triangle / client.n_records, client.one_hot.T @ x / client.n_records


def ridge(fed: Federation, penalty: float = 1.0, balanced: bool = True, prior: float = 0.0) -> Tensor:
    """`penalty` pulls the slopes towards `prior` × the zero-shot ones, and leaves the intercepts free.

    `balanced` solves for equally common classes that share one covariance, as linear discriminant analysis does.
    """
    if fed.n_features > MOST_FEATURES:
        raise BenchError(f"ridge takes at most {MOST_FEATURES:,} features, not {fed.n_features:,}")
    if penalty <= 0:
        raise BenchError(f"penalty must be above 0, not {penalty}")
    triangle, cross = (moment.double() for moment in fed.mean(moments))
    rows, columns = torch.triu_indices(fed.n_features, fed.n_features, device=fed.device)
    cells = rows * fed.n_features + columns
    gram = triangle.new_empty(fed.n_features, fed.n_features)
    gram.put_(cells, triangle).T.put_(cells, triangle)

    observed = cross[:, -1:]  # The intercept's column holds each class's share of the records.
    means = cross[:, :-1] / observed.where(observed > 0, 1)
    shares = observed.sign() / observed.sign().sum() if balanced else observed
    centre = (shares * means).sum(0)
    covariance = gram[:-1, :-1].addmm_(means.T, (shares - observed) * means).addr_(centre, -centre)
    targets = shares * (means - centre)

    pull = penalty / sum(fed.sizes)
    covariance.diagonal().add_(pull)
    if prior:
        targets += pull * prior * zero_shot(fed)[:, :-1]
    slopes = torch.linalg.solve(covariance, targets.T).T
    return torch.cat([slopes, shares - slopes @ centre[:, None]], 1).float()

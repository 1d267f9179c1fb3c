"""`tfidf` with privacy for whole sites. Each has one vote of unit length, however many records it holds."""

import math
from typing import Any, Literal

import torch
from scipy import sparse
from torch import Tensor

from rca_fab_bench import Client, Federation, Linear, split_budget, uses

COUNT_SHARE = 0.3  # of the budget
MOST_TERMS = 20_000


def terms_of(client: Client) -> Tensor:
    mass = client.x.to_sparse().sum(0)
    return mass.sqrt() / mass.values().sum().sqrt().clamp(min=1e-12)


def direction(client: Client, weights: Tensor) -> Tensor:
    """The gradient at unit length. The site's own class mix counts only in the intercepts."""
    x = sparse.coo_array(
        (client.x.values().cpu(), tuple(client.x.indices().cpu())), client.x.shape
    )  # far quicker
    errors = torch.tensor(x @ weights.T.cpu().numpy()).softmax(1) - client.one_hot.cpu()
    slopes = torch.tensor((errors - errors.mean(0)).T.numpy() @ x)[:, :-1]
    whole = torch.cat([slopes / slopes.norm().clamp(min=1e-6), 0.3 * errors.mean(0)[:, None]], 1)
    return (whole / whole.norm().clamp(min=1e-12)).to(client.device)


def common_terms(fed: Federation, embedding: float, **mechanism: Any) -> Federation:
    """Few terms stand clear of so much noise, so each is weighted by how sure it is, and then by its rarity."""
    mechanism |= {"nonnegative": True}
    mass = fed.reweighted(embedding=0, intercept=0).private_mean(terms_of, **mechanism)[: fed.n_terms]
    columns = mass.topk(min(MOST_TERMS, fed.n_terms)).indices.sort().values
    sureness = mass[columns].clamp(min=0) / (fed.noise_std(**mechanism) + 1e-3)
    scale = sureness.clamp(max=3) * (1 + sureness.max() / sureness.clamp(min=2)).log()
    return fed.reweighted(columns, scale, power=0.2, embedding=embedding, intercept=0.1)


@uses("sparse:262144")
def site_dp_tfidf(
    fed: Federation,
    epsilon: float | None = 8.0,
    rounds: int = 5,
    lr: float = 20.0,
    embedding: float = 1.0,
    noise_at: Literal["server", "client"] = "server",
) -> Linear:
    """It takes dozens of sites to learn anything. `epsilon=None` adds no noise."""
    mechanism: dict[str, Any] = {"clip": 1.0, "client_weights": [1] * fed.n_clients, "noise_at": noise_at}
    steps, shares = rounds - bool(fed.n_terms), [COUNT_SHARE if fed.n_terms else 1e-9, 1 - COUNT_SHARE]
    first, sigma = (0.0, 0.0) if epsilon is None else split_budget(epsilon, shares, [1, steps])
    terms = (
        common_terms(fed, embedding, noise_multiplier=first, **mechanism)
        if fed.n_terms
        else fed.reweighted(intercept=0.1)
    )
    weights = torch.zeros(fed.n_classes, terms.n_features, device=fed.device)
    for _ in range(steps):
        mean = terms.private_mean(direction, weights, noise_multiplier=sigma, **mechanism)
        weights -= lr / math.sqrt(steps) * (mean - mean.mean(0))
    return terms.linear(weights)

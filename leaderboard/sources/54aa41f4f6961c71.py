"""Client-level private class centroids, for features that count words.

A few clients can lift only a few cells of the [classes, words] table above the noise. So each spends its whole
norm on the words that mark one class, and the server estimates which cells those are and asks about the doubtful ones.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize, softplus

from rca_fab_bench import Client, Federation, batched, noise_for

# The server's prior: cells of LARGEST_CELL, half that, and so on, each size holding SIZE_ENERGY of the squared norm.
LARGEST_CELL = 0.7
SIZE_ENERGY = 0.25


@batched
def marks(client: Client, gain: Tensor, smoothing: float, power: float, sharpness: float) -> Tensor:
    """How common each word is in each class, and how particular to it [classes, words], with norm 1."""
    labels = client.one_hot
    centroids = (labels.T @ client.x.relu())[:, :-1] / (labels.sum(0)[:, None] + smoothing).clamp(min=1)
    table = gain * centroids**power * normalize(centroids, p=1, dim=0) ** sharpness
    return normalize(table.flatten(), dim=0).view_as(table)


def dp_centroids(
    fed: Federation,
    epsilon: float = 3.56,
    rounds: int = 4,
    smoothing: float = 6.0,
    power: float = 0.7,
    sharpness: float = 2.0,
) -> Tensor:
    """`smoothing` is a count of empty records added to each class, which quiets a client's rare classes."""
    # The noise follows the largest weight, so equal weights need the least.
    release: dict[str, Any] = {
        "clip": 1.0,
        "noise_multiplier": noise_for(epsilon, rounds),
        "nonnegative": True,
        "client_weights": [1] * fed.n_clients,
    }
    variance = fed.noise_std(**release) ** 2
    gain = torch.ones(fed.n_classes, fed.n_features - 1, device=fed.device)
    # The smallest size is about that of a table whose cells are all equal.
    halvings = max(1, math.ceil(math.log(gain.numel(), 4)) - 1)
    sizes = LARGEST_CELL / 2 ** torch.arange(halvings, device=fed.device)
    evidence, precision = torch.zeros_like(gain), torch.zeros_like(gain)
    for _ in range(rounds):
        table = fed.private_mean(
            marks, gain, smoothing=smoothing, power=power, sharpness=sharpness, **release
        )
        evidence += gain * table / variance
        precision += gain**2 / variance
        chances = posterior(evidence, precision, sizes)
        marked = chances.sum(2).clamp(max=1)
        gain = doubt(marked)
        # Clients scale their tables to norm 1, so keep the gain at the scale that they are expected to apply.
        energy = chances @ sizes**2 + 1e-12
        gain *= (energy.sum() / (energy * gain**2).sum()).sqrt()
    # As in naive Bayes, a class pays for the marks that a text lacks.
    return torch.cat([marked, -2.5 * marked.mean(1, keepdim=True)], 1)


def doubt(marked: Tensor) -> Tensor:
    """What another look at each cell is worth: most at a chance of 1/5, and more in a class with few marks."""
    return (marked**1.5 * (1 - marked) ** 6 + 5e-4) / (marked.sum(1, keepdim=True) + 0.1).sqrt()


def posterior(evidence: Tensor, precision: Tensor, sizes: Tensor) -> Tensor:
    """The chance that each cell has each size [classes, words, sizes], when a word marks at most one class."""
    log_prior = (SIZE_ENERGY / evidence.numel() / sizes**2).log()
    log_odds = log_prior + sizes * evidence[..., None] - sizes**2 / 2 * precision[..., None]
    return (log_odds - softplus(log_odds.logsumexp((0, 2), keepdim=True))).exp()

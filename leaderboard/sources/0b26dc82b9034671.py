"""`tfidf` with record-level privacy: a noisy count finds the terms, and noisy gradient descent their weights."""

import math
from typing import Any, Literal

import torch
from torch import Tensor

from rca_fab_bench import Federation, Linear, Outer, Record, batched, split_budget, uses

ROUNDS = 25
CLIP = 0.45
COUNT_SHARE = 0.22  # of the budget
THRESHOLD = 3.2  # standard deviations. A column that passes by chance is mostly empty, and does no harm.
MOST_WEIGHTS = 300_000  # Each gets noise in every round.
MOMENTUM = 0.8
LARGEST_STEP = 160.0  # times the clip. Longer steps overshoot, however little noise there is.


@batched
def terms_of(record: Record) -> Outer:
    return record.outer(torch.ones(1, device=record.device))


@batched
def gradient(record: Record, weights: Tensor) -> Outer:
    return record.outer(record.dot(weights).softmax(0) - record.one_hot)


def common_terms(fed: Federation, embedding: float, **mechanism: Any) -> Federation:
    """The terms that stand out from the noise, weighted up if they are rare."""
    mechanism |= {"clip": 1.0, "nonnegative": True}
    only_terms = fed.reweighted(power=0.25, embedding=0, intercept=0)
    mass = only_terms.private_mean(terms_of, **mechanism)[0, : fed.n_terms]
    floor = mass.topk(min(MOST_WEIGHTS // fed.n_classes, fed.n_terms)).values[-1].item()
    [columns] = torch.where((mass >= floor) & (mass > THRESHOLD * fed.noise_std(**mechanism)))
    rarity = (1 + mass.max() / mass[columns]).log()
    return fed.reweighted(columns, rarity, power=0.5, embedding=embedding, intercept=0.2)


def fit(
    fed: Federation,
    epsilon: float | None,
    rounds: int = ROUNDS,
    clip: float = CLIP,
    score_noise: float = 1.0,
    embedding: float = 1.0,
    noise_at: str = "server",
) -> tuple[Federation, Tensor]:
    """The federation with its fitted features, and the weights for those."""
    mechanism: dict[str, Any] = {"unit": "record", "noise_at": noise_at}
    steps, shares = rounds - bool(fed.n_terms), [COUNT_SHARE if fed.n_terms else 1e-9, 1 - COUNT_SHARE]
    first, sigma = (0.0, 0.0) if epsilon is None else split_budget(epsilon, shares, [1, steps])
    terms = (
        common_terms(fed, embedding, noise_multiplier=first, **mechanism)
        if fed.n_terms
        else fed.reweighted(intercept=0.2)
    )
    noise = fed.noise_std(sigma, clip, **mechanism) * math.sqrt(steps) / (1 - MOMENTUM)
    lr = 1 / max(clip / LARGEST_STEP, noise / score_noise)
    weights, velocity, total = torch.zeros(3, fed.n_classes, terms.n_features, device=fed.device)
    averaged = math.ceil(steps / 4)
    for step in range(steps):
        mean = terms.private_mean(gradient, weights, clip=clip, noise_multiplier=sigma, **mechanism)
        velocity = MOMENTUM * velocity + mean - mean.mean(0)  # Gradients sum to 0 over the classes.
        weights = weights - lr * velocity
        if step >= steps - averaged:
            total = total + weights
    return terms, shrunk(total / averaged, terms.n_terms if sigma else 0)


def shrunk(weights: Tensor, n_terms: int) -> Tensor:
    """Most terms say nothing, so the median one shows what noise alone gives. Weights near that are lowered."""
    energy = weights[:, :n_terms].square().sum(0)
    weights[:, :n_terms] *= 1.5 * energy / (energy + energy.median()).clamp(min=1e-12)
    return weights


@uses("sparse:262144")
def dp_tfidf(
    fed: Federation,
    epsilon: float | None = 8.0,
    rounds: int = ROUNDS,
    clip: float = CLIP,
    score_noise: float = 1.0,
    embedding: float = 1.0,
    noise_at: Literal["server", "client"] = "server",
) -> Linear:
    """Steps are as long as keeps the noise in a class's score to `score_noise`. `epsilon=None` adds no noise."""
    terms, weights = fit(fed, epsilon, rounds, clip, score_noise, embedding, noise_at)
    return terms.linear(weights)

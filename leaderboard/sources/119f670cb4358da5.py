"""Record-level private least squares on centred features, where stopping early stands in for ridge's penalty.

A noisy Gram matrix says little beyond a few dozen features, so the records release their residuals instead.
"""

import math
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import normalize

from rca_fab_bench import BenchError, Federation, Outer, Record, batched, noise_for
from rca_fab_bench.baselines.zero_shot import zero_shot

CENTRE_SHARE = 0.05  # of the budget
LARGEST_STEP = 4.0  # Longer steps overshoot, however little noise there is.


def without_intercept(x: Tensor) -> Tensor:
    return (x.to_dense() if x.is_sparse else x)[:-1]


@batched
def features_and_label(record: Record) -> tuple[Tensor, Tensor]:
    """The label is halved to leave more of the norm to the features, which have many more coordinates."""
    return without_intercept(record.x), record.one_hot / 2


@batched
def residual(record: Record, slopes: Tensor, shares: Tensor, centre: Tensor) -> Outer:
    x = normalize(without_intercept(record.x) - centre, dim=0)
    return Outer(record.one_hot - shares - slopes @ x, x)


def dp_ridge(
    fed: Federation,
    epsilon: float = 3.56,
    rounds: int = 24,
    clip: float = 0.5,
    score_noise: float = 0.2,
    balanced: bool = True,
    prior: float = 0.0,
    noise_at: Literal["server", "client"] = "server",
) -> Tensor:
    """Steps are as long as keeps the noise in a class's score to `score_noise`, at any ε and record count.

    The slopes start from `prior` × the zero-shot ones. `balanced` lets rare classes score as high as common ones.
    """
    if clip <= 0 or score_noise < 0:
        raise BenchError(f"clip must be above 0 and score_noise at least 0, not {clip} and {score_noise}")
    mechanism: dict[str, Any] = {"unit": "record", "noise_at": noise_at}
    sigma, norm = noise_for(epsilon) / math.sqrt(CENTRE_SHARE), math.hypot(1, 1 / 2)
    centre, half_shares = fed.private_mean(features_and_label, clip=norm, noise_multiplier=sigma, **mechanism)
    variance = fed.noise_std(sigma, norm, **mechanism) ** 2
    centre, shares = shrunk(centre, 0, variance), shrunk(2 * half_shares, 1 / fed.n_classes, 4 * variance)

    sigma = noise_for(epsilon, rounds) / math.sqrt(1 - CENTRE_SHARE)
    step = min(LARGEST_STEP / clip, score_noise / fed.noise_std(sigma, clip, **mechanism) / math.sqrt(rounds))
    slopes = prior * zero_shot(fed)[:, :-1] if prior else centre.new_zeros(fed.n_classes, len(centre))
    for _ in range(rounds):
        slopes += step * fed.private_mean(
            residual, slopes, shares, centre, clip=clip, noise_multiplier=sigma, **mechanism
        )
        slopes -= slopes.mean(0)  # Residuals sum to 0 over the classes, so this part is noise.

    if balanced:
        slopes, shares = normalize(slopes), torch.zeros_like(shares)
    # Rows have length 1, so this is the usual length of a centred one.
    length = (1 - centre.square().sum()).clamp(min=0).sqrt()
    return torch.cat([slopes, (length * shares - slopes @ centre)[:, None]], 1)


def shrunk(release: Tensor, guess: float, variance: float) -> Tensor:
    """James–Stein: the more of its distance from `guess` is noise, the further a release is moved back."""
    gap = release - guess
    return guess + gap * (1 - len(gap) * variance / gap.square().sum()).clamp(min=0)

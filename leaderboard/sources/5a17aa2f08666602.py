"""Client-level DP-FedAvg with a clip that tracks a quantile of the updates' norms (Andrew et al., 2021)."""

from torch import Tensor

from rca_fab_bench import AdaptiveClip, Federation, initial_weights, noise_for
from rca_fab_bench.baselines.fedavg import update


def dp_fedavg_adaptive(
    fed: Federation,
    epsilon: float = 3.56,
    initial_clip: float = 1.0,
    quantile: float = 0.1,
    clip_lr: float = 0.2,
    share: float = 0.1,
    rounds: int = 12,
    epochs: int = 2,
    lr: float = 0.5,
    sample_rate: float = 1.0,
) -> Tensor:
    """`share` of each round's budget pays for counting the updates that were not clipped."""
    sigma = noise_for(epsilon, rounds, sample_rate=sample_rate)
    clip = AdaptiveClip(initial_clip, quantile, clip_lr, share)
    weights = initial_weights(fed)
    for _ in range(rounds):
        weights += fed.private_mean(
            update, weights, epochs=epochs, lr=lr, clip=clip, noise_multiplier=sigma, sample_rate=sample_rate
        )
    return weights

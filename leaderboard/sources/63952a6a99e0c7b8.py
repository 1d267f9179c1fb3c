"""Client-level DP-FedAvg, as in the paper's section 2.4: FedAvg with a private mean."""

from torch import Tensor

from rca_fab_bench import BenchError, Federation, initial_weights, noise_for
from rca_fab_bench.baselines.fedavg import update


def dp_fedavg(
    fed: Federation,
    noise_multiplier: float | None = None,
    epsilon: float | None = None,
    clip: float = 1.0,
    rounds: int = 12,
    epochs: int = 2,
    lr: float = 0.5,
    sample_rate: float = 1.0,
) -> Tensor:
    """Give `noise_multiplier` (1 by default) or a target `epsilon`."""
    if epsilon is not None and noise_multiplier is not None:
        raise BenchError("set noise_multiplier or epsilon, not both")
    sigma = 1.0 if noise_multiplier is None else noise_multiplier
    if epsilon is not None:
        sigma = noise_for(epsilon, rounds, sample_rate=sample_rate)
    weights = initial_weights(fed)
    for _ in range(rounds):
        weights += fed.private_mean(
            update, weights, epochs=epochs, lr=lr, clip=clip, noise_multiplier=sigma, sample_rate=sample_rate
        )
    return weights

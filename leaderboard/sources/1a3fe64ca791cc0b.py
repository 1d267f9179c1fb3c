"""Centralized training on the pooled records (the paper's section 2.3)."""

from torch import Tensor

from rca_fab_bench import Federation
from rca_fab_bench.baselines.local import train


def centralized(fed: Federation, epochs: int = 24, lr: float = 0.5) -> Tensor:
    return fed.pooled(train, epochs=epochs, lr=lr)

"""Converting between noise and ε before anything is trained. This imports no torch."""

from typing import Any

import msgspec

from rca_fab_bench.errors import BenchError
from rca_fab_bench.harness.guarantee import guarantee
from rca_fab_bench.privacy.accounting import DELTA, Gaussian, check_rounds, exact_epsilon, noise_for


def plan_privacy(
    *,
    noise_multiplier: float | None = None,
    epsilon: float | None = None,
    rounds: int = 12,
    delta: float = DELTA,
    sample_rate: float = 1.0,
) -> dict[str, Any]:
    """The guarantee of `rounds` equal releases, and their `noise_multiplier`, given either that or a target ε.

    Without noise there is no guarantee, and both epsilons are None.
    """
    check_rounds(rounds)
    if epsilon is not None and noise_multiplier is None:
        noise_multiplier = noise_for(epsilon, rounds, delta=delta, sample_rate=sample_rate)
    elif epsilon is not None or noise_multiplier is None:
        raise BenchError("Give either noise_multiplier or epsilon.")
    releases = [Gaussian(noise_multiplier, sample_rate=sample_rate)] * rounds
    plan = {
        "epsilon": None,
        "epsilon_rdp": None,
        "delta": delta,
        "releases": rounds,
        "sampled": sample_rate < 1,
    }
    if exact_epsilon(releases, delta) < float("inf"):
        plan = msgspec.to_builtins(guarantee(releases, delta))
    return {**plan, "noise_multiplier": noise_multiplier}

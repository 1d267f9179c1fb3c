"""Converting between noise and ε before anything is trained. This imports no torch."""

from typing import Any

import msgspec

from rca_fab_bench.errors import BenchError, real_number, whole_number
from rca_fab_bench.harness.guarantee import guarantee
from rca_fab_bench.privacy.accounting import DELTA, MOST_ROUNDS, Gaussian, exact_epsilon, noise_for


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
    rounds, delta = whole_number("rounds", rounds, 1, MOST_ROUNDS), real_number("delta", delta)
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
        "sampled": releases[0].sampled,
    }
    if exact_epsilon(releases, delta) < float("inf"):
        plan = msgspec.to_builtins(guarantee(releases, delta))
    return {**plan, "noise_multiplier": releases[0].noise_multiplier}

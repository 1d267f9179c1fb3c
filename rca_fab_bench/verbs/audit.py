"""An attack on `Federation.private_mean`, which bounds its ε from below.

Two rosters differ in one unit, the canary. The more surely a server can tell from the releases which of them it
ran on, the larger μ must be. Nothing of the mechanism is repeated here: the attack is an ordinary method.
"""

import dataclasses
import math
from typing import Any

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import chdtri, stdtrit
from torch import Tensor

from rca_fab_bench.errors import BenchError, whole_number
from rca_fab_bench.features.registry import featurizer
from rca_fab_bench.federation.roster import Facts, Roster
from rca_fab_bench.federation.server import Federation
from rca_fab_bench.federation.views import Holder, batched
from rca_fab_bench.harness.trials import MOST_RUNS
from rca_fab_bench.privacy.accounting import DELTA, Gaussian, NoiseSite, Unit, gaussian_epsilon, gaussian_mu
from rca_fab_bench.reports.text_table import text_table
from rca_fab_bench.runtimes.run import Run
from rca_fab_bench.runtimes.scheduler import execute
from rca_fab_bench.verbs.plan_privacy import plan_privacy

CONFIDENCE = 0.95
# A correct mechanism is tight, so a 95% bound may pass its ε by chance. An excess must recur on fresh runs.
CONFIRMATIONS = 3
MOST_RELEASES = 10_000_000

_CLIP = 0.5  # not 1, which would hide a noise scale that forgot it
_SIZES = (2,) * 6
_CANARY_CLIENT = 2


class Audit(msgspec.Struct, kw_only=True, frozen=True):
    """The computed `epsilon` and `mu`, and the lower bounds that `runs` runs of the attack put on them.

    `passed` is false when the bound exceeds the claim. For a correct mechanism, the chance of that is at most
    `false_alarm_rate`.
    """

    passed: bool
    epsilon: float
    epsilon_lower_bound: float
    mu: float
    mu_lower_bound: float
    delta: float
    noise_multiplier: float
    rounds: int
    unit: Unit
    nonnegative: bool
    noise_at: NoiseSite
    runs: int
    seed: int
    secret: bool = False
    confidence: float = CONFIDENCE
    false_alarm_rate: float = round((1 - CONFIDENCE) ** CONFIRMATIONS, 12)
    assumes: str = "an unsampled Gaussian mechanism"

    def summary(self) -> str:
        """The claim beside its bound, as text."""
        kind = f"{'non-negative ' if self.nonnegative else ''}{self.unit}-level"
        rows = [
            ["", "computed", f"{self.confidence:.0%} lower bound"],
            [f"ε at δ = {self.delta:g}", f"{self.epsilon:.4g}", f"{self.epsilon_lower_bound:.4g}"],
            ["μ", f"{self.mu:.4g}", f"{self.mu_lower_bound:.4g}"],
        ]
        text = (
            f"{self.runs:,} runs of {self.rounds} {kind} releases, σ = {self.noise_multiplier:.4g}, "
            f"noise added at the {self.noise_at}\n\n{text_table(rows, '<>')}\n\nThe bound assumes {self.assumes}."
        )
        if self.passed:
            return f"{text}\nPassed: the attack found no more leakage than is claimed."
        rate = f"A correct one fails at most 1 audit in {1 / self.false_alarm_rate:,.0f}."
        return f"{text}\nFAILED: the mechanism leaks more than is claimed. {rate}"


def audit(
    *,
    noise_multiplier: float | None = None,
    epsilon: float | None = None,
    rounds: int = 12,
    delta: float = DELTA,
    unit: Unit = "client",
    nonnegative: bool = False,
    noise_at: NoiseSite = "server",
    runs: int = 10_000,
    seed: int = 0,
    secret: bool = False,
) -> Audit:
    """Attack `rounds` private means with this `noise_multiplier` (2 by default), or with that for `epsilon`.

    If the bound exceeds the claim, the attack is repeated on fresh runs, at most twice, and the least bound stands.
    With `secret`, the noise is that of `train`, and no `seed` repeats it.
    """
    if noise_multiplier is None and epsilon is None:
        noise_multiplier = 2.0
    plan = plan_privacy(noise_multiplier=noise_multiplier, epsilon=epsilon, rounds=rounds, delta=delta)
    if plan["epsilon"] is None:
        raise BenchError("Without noise there is no guarantee to audit.")
    rounds, delta, nonnegative = plan["releases"], plan["delta"], bool(nonnegative)
    release = Gaussian(plan["noise_multiplier"], unit, nonnegative=nonnegative, noise_at=noise_at)
    runs, seed = whole_number("runs", runs, 100, MOST_RELEASES), whole_number("seed", seed, 0, 2**64 - 1)
    if runs * rounds > MOST_RELEASES:
        raise BenchError(f"An audit takes at most {MOST_RELEASES:,} releases: lower runs or rounds.")

    bound, done = math.inf, 0
    for _ in range(CONFIRMATIONS):
        first = seed * CONFIRMATIONS * MOST_RELEASES + done
        seeds = range(first, first + runs)
        plus, claimed = _scores(release, rounds, +1, seeds[::2], secret)
        minus, _ = _scores(release, rounds, -1, seeds[1::2], secret)
        bound, done = min(bound, mu_lower_bound(plus, minus)), done + runs
        if bound <= claimed:
            break
    return Audit(
        passed=bound <= claimed,
        epsilon=gaussian_epsilon(claimed, delta),
        epsilon_lower_bound=gaussian_epsilon(bound, delta),
        mu=claimed,
        mu_lower_bound=bound,
        delta=delta,
        noise_multiplier=release.noise_multiplier,
        rounds=rounds,
        unit=unit,
        nonnegative=nonnegative,
        noise_at=noise_at,
        runs=done,
        seed=seed,
        secret=bool(secret),
    )


def mu_lower_bound(plus: NDArray[np.float64], minus: NDArray[np.float64]) -> float:
    """A 95% lower bound on (mean of `plus` − mean of `minus`) / their standard deviation, for normal samples.

    Student's t bounds the difference from below and χ² the deviation from above, each with half of the risk.
    """
    freedom, level = len(plus) + len(minus) - 2, (1 + CONFIDENCE) / 2
    variance = (len(plus) * plus.var() + len(minus) * minus.var()) / freedom
    deviation = max(math.sqrt(variance), 1e-30)  # noise that is missing altogether still gives a number
    margin = stdtrit(freedom, level) * deviation * math.sqrt(1 / len(plus) + 1 / len(minus))
    largest_deviation = deviation * math.sqrt(freedom / chdtri(freedom, level))
    return max(0.0, float((plus.mean() - minus.mean() - margin) / largest_deviation))


def _scores(
    release: Gaussian, rounds: int, sign: int, seeds: range, secret: bool
) -> tuple[NDArray[np.float64], float]:
    """The attack's score for each seed when the canary has this sign, and the μ that the ledger claims."""
    x = np.zeros((sum(_SIZES), 1), np.float32)
    x[sum(_SIZES[:_CANARY_CLIENT])] = sign
    facts = Facts(("canary",), ("",) * len(_SIZES), _SIZES, featurizer("vocabulary"), 1, torch.device("cpu"))
    roster = Roster(facts, [""] * len(x), x, np.zeros(len(x), np.int64))
    # The canary's fab weighs most. An untrusted server sees each fab's message alone, as if no other had weight.
    weights = [0.0 if release.noise_at == "client" else 1.0] * len(_SIZES)
    weights[_CANARY_CLIENT] = 2.0
    params = {"rounds": rounds, "client_weights": weights, **dataclasses.asdict(release)}
    scores = []
    for start in range(0, len(seeds), MOST_RUNS):
        batch = [
            Run(_attack, params, roster, seed, secret=secret) for seed in seeds[start : start + MOST_RUNS]
        ]
        execute(batch)
        scores += [run.models[0] for run in batch]
    return np.array(scores), gaussian_mu(batch[0].ledger.mechanisms)


def _attack(fed: Federation, rounds: int, **mechanism: Any) -> float:
    """The releases' component along the canary. Its sign alternates, so noise that two rounds shared would cancel."""
    score = 0.0
    for t in range(rounds):
        flip = (-1) ** t
        first, second = fed.private_mean(_canary, flip=flip, clip=_CLIP, **mechanism)
        score += flip * (sum(first.tolist()) - sum(second.tolist()))
    return score


@batched
def _canary(holder: Holder, flip: int) -> tuple[Tensor, Tensor]:
    """±(v, −v), far above the clip, from the canary, and zeros from every other unit.

    Clipped, the two signs are 2C apart. With negative entries dropped they are orthogonal, so √2·C apart.
    Either way no pair is further.
    """
    v = (1000 * _CLIP * flip * holder.x.sum()).expand(16)
    return v, -v

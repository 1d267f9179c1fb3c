"""A run's limit on ε. Because the harness enforces it, it holds even for a method that adapts its noise."""

import math

from rca_fab_bench.errors import MethodError
from rca_fab_bench.federation.server import Call
from rca_fab_bench.privacy.accounting import exact_epsilon
from rca_fab_bench.runtimes.run import Run


def enforce_limit(run: Run, call: Call | None = None) -> None:
    """Refuse a call that would take any site past the limit or, without one, a run that has ended past it."""
    if run.max_epsilon is None or (call and call.kind == "local"):
        return
    planned = [(call.sites, call.release.gaussian)] if call and call.release else []
    if (call and not planned) or run.ledger.server_saw == "records":
        epsilon = math.inf
    elif call and (call.sampled or any(each.sampled for each in run.ledger.mechanisms)):
        return  # Sampled releases take seconds to account for, so that is done once, before anything is scored.
    else:
        epsilon = max(map(exact_epsilon, run.ledger.accounts(*planned)), default=0.0)
    if epsilon > run.max_epsilon:
        excess = f"reach ε = {epsilon:.6g}" if epsilon < math.inf else "use the records without noise"
        raise MethodError(
            f"With seed {run.seed} the method would {excess}, and its limit is ε = {run.max_epsilon:g}."
        )

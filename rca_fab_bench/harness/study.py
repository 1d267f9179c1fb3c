"""The paper's study: its 13 configurations, and the checks of its section 2.6."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec

from rca_fab_bench.errors import whole_number
from rca_fab_bench.generator.checks import dataset_checks
from rca_fab_bench.harness.evaluation import evaluate
from rca_fab_bench.harness.trials import MOST_SEEDS, Experiment, Trial, prepare, train
from rca_fab_bench.results.model import Result
from rca_fab_bench.tasks.paper import as_test_set, load_split
from rca_fab_bench.tasks.registry import load_task
from rca_fab_bench.tasks.task import Task

VALIDATION = "validation"
NOISE_MULTIPLIERS = (0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 5.0)

# (name, method, config, params)
CONFIGURATIONS: tuple[tuple[str, str, str, dict[str, float]], ...] = (
    ("Local-only", "local", "alpha1", {}),
    ("Centralized", "centralized", "alpha1", {}),
    *(("FedAvg", "fedavg", config, {}) for config in ("alpha100", "alpha1", "alpha0.1")),
    *((f"DP-FedAvg σ={s:g}", "dp-fedavg", "alpha1", {"noise_multiplier": s}) for s in NOISE_MULTIPLIERS),
)


@dataclass(frozen=True, repr=False)
class Study:
    """The configurations with their trials and results, in the order of `CONFIGURATIONS`."""

    experiments: list[Experiment]
    trials: list[list[Trial]]
    results: list[Result]
    checks: dict[str, bool]

    def result(self, name: str, config: str = "alpha1") -> Result:
        return next(r for r in self.results if (r.name, r.dataset.config) == (name, config))

    def __repr__(self) -> str:
        return f"Study({len(self.results)} results, {sum(self.checks.values())} of {len(self.checks)} checks pass)"


def study_experiments() -> list[Experiment]:
    return [prepare(method, load_task(config), params) for _, method, config, params in CONFIGURATIONS]


def run_study(draws: int = 0) -> Study:
    """Train and score the 65 runs, and rerun them on `draws` fresh partitions."""
    experiments, draws = study_experiments(), whole_number("draws", draws, 0, MOST_SEEDS)
    tasks = {task: _with_validation(task) for task in {experiment.task for experiment in experiments}}
    trained = [replace(experiment, task=tasks[experiment.task]) for experiment in experiments]
    trials = train(trained)
    found = zip(evaluate(experiments, trials, [draws] * len(trials)), CONFIGURATIONS, strict=True)
    results = [msgspec.structs.replace(result, name=name) for result, (name, *_) in found]
    return Study(trained, trials, results, {**dataset_checks(), **run_checks(results, trials)})


def _with_validation(task: Task) -> Task:
    """All clients' validation records give a diagnostic that selects nothing (section 2.3)."""
    return replace(task, tests={**task.tests, VALIDATION: as_test_set(load_split(task.config, VALIDATION))})


def run_checks(results: Sequence[Result], trials: Sequence[Sequence[Trial]]) -> dict[str, bool]:
    """The ledgers against the paper's own formulas, worked out here apart from the accountant and the mechanism."""
    private, plain, epsilons = [], [], []
    for result, mine in zip(results, trials, strict=True):
        exchanges = [exchange for trial in mine for exchange in trial.ledger.exchanges]
        if result.method == "fedavg":
            plain += exchanges
        elif result.method == "dp-fedavg":
            sigma = result.params["noise_multiplier"]
            private += [(sigma, exchange) for exchange in exchanges]
            formula = min(
                12 * order / (2 * sigma**2) + math.log(1e5) / (order - 1) for order in range(2, 257)
            )
            privacy = result.privacy
            epsilons.append(
                privacy is not None
                and math.isclose(privacy.epsilon_rdp or 0, formula)
                and privacy.epsilon < formula
            )
    return {
        "every ε follows equation 4, and the exact ε is below it": all(epsilons),
        "every private release has C = 1 and noise σ·Δ₂, with Δ₂ = 1/3": all(
            exchange.clip == 1 and math.isclose(exchange.noise_std or 0, sigma / 3)
            for sigma, exchange in private
        ),
        "FedAvg records no clipping bound": all(exchange.clip is None for exchange in plain),
        "every run makes 24 passes over its records": all(
            t.ledger.passes == 24 for mine in trials for t in mine
        ),
        "every federated run sends 294,912 bytes": all(
            result.communication_bytes == 294_912 for result in results if result.method.endswith("fedavg")
        ),
    }

"""Scoring one method."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, get_args

from rca_fab_bench.errors import BenchError, real_number
from rca_fab_bench.harness.evaluation import check_draws, evaluate
from rca_fab_bench.harness.methods import MethodLike
from rca_fab_bench.harness.trials import Runtime, prepare, train
from rca_fab_bench.results.model import Result
from rca_fab_bench.tasks.extra_tests import File, with_tests
from rca_fab_bench.tasks.registry import load_task
from rca_fab_bench.tasks.task import Task
from rca_fab_bench.tasks.validation import Validation, scored_on


def run(
    method: MethodLike,
    config: str | Task | None = None,
    *,
    params: Mapping[str, Any] | None = None,
    features: str | None = None,
    alpha: float | None = None,
    clients: int | None = None,
    data_seed: int | None = None,
    seeds: int = 5,
    draws: int = 0,
    tests: File | Iterable[File] = (),
    device: str = "auto",
    max_epsilon: float | None = None,
    runtime: Runtime = "batched",
    keep_models: bool = False,
    validation: Validation = False,
) -> Result:
    """Train `method` with seeds 0 to `seeds` − 1 and score it on the task's test sets.

    `method` is a function, a built-in name, `file.py[:Name]` or `module:Name`. The data is `config`, or a fresh
    draw from `alpha`, `clients` and `data_seed`. `draws` reruns the method on that many fresh partitions.
    Each file in `tests` holds labelled records, and is scored under its stem. A run that would pass `max_epsilon`
    is refused. With `keep_models`, the result's `models` has each seed's. `features` default to the config's.
    To choose settings, `validation=True` scores the validation records and no test set. On the paper's configs,
    `validation="frames"` trains without some sentence frames of each class and scores the records of those.
    """
    if runtime not in get_args(Runtime):
        raise BenchError(f"The runtime is 'batched' or 'loop', not {runtime!r}.")
    if max_epsilon is not None and not (max_epsilon := real_number("max_epsilon", max_epsilon)) >= 0:
        raise BenchError(f"max_epsilon must be at least 0, not {max_epsilon}.")
    if validation and tests:
        raise BenchError("A run on validation scores no test set. Leave out the test files.")
    if not isinstance(config, Task):
        config = load_task(config, alpha=alpha, clients=clients, seed=data_seed)
    draws = check_draws(config, draws)
    experiment = dataclasses.replace(
        prepare(method, with_tests(scored_on(config, validation), tests), params, features, seeds, device),
        runtime=runtime,
        validation=validation,
        max_epsilon=max_epsilon,
        keep=(*(["notes"] if callable(method) else []), *(["models"] if keep_models else [])),  # type: ignore[arg-type]
    )
    [trials] = train([experiment])
    [result] = evaluate([experiment], [trials], [draws])
    for trial in trials:
        trial.notes.hand_back()
    if keep_models:
        vars(result)["_models"] = [trial.model for trial in trials]
    return result

"""Scoring one method."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, get_args

from rca_fab_bench.errors import BenchError, real_number, whole_number
from rca_fab_bench.harness.evaluation import evaluate
from rca_fab_bench.harness.methods import MethodLike
from rca_fab_bench.harness.trials import MOST_SEEDS, Runtime, prepare, train
from rca_fab_bench.records.labelled import read_test_set
from rca_fab_bench.results.model import Result
from rca_fab_bench.tasks.paper import load_task
from rca_fab_bench.tasks.task import Task

File = str | os.PathLike[str]


def run(
    method: MethodLike,
    config: str | Task | None = None,
    *,
    params: Mapping[str, Any] | None = None,
    features: str = "vocabulary",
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
) -> Result:
    """Train `method` with seeds 0 to `seeds` − 1 and score it on the task's test sets.

    `method` is a function, a built-in name, `file.py[:Name]` or `module:Name`. The data is `config`, or a fresh
    draw from `alpha`, `clients` and `data_seed`. `draws` reruns the method on that many fresh partitions.
    Each file in `tests` holds labelled records, and is scored under its stem. A run that would pass `max_epsilon`
    is refused. With `keep_models`, the result's `models` has each seed's.
    """
    draws = whole_number("draws", draws, 0, MOST_SEEDS)
    if runtime not in get_args(Runtime):
        raise BenchError(f"The runtime is 'batched' or 'loop', not {runtime!r}.")
    if max_epsilon is not None and not (max_epsilon := real_number("max_epsilon", max_epsilon)) >= 0:
        raise BenchError(f"max_epsilon must be at least 0, not {max_epsilon}.")
    task = (
        config
        if isinstance(config, Task)
        else load_task(config, alpha=alpha, clients=clients, seed=data_seed)
    )
    experiment = dataclasses.replace(
        prepare(method, _with_tests(task, tests), params, features, seeds, device),
        runtime=runtime,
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


def _with_tests(task: Task, files: File | Iterable[File]) -> Task:
    tests = dict(task.tests)
    for path in map(Path, [files] if isinstance(files, str | os.PathLike) else files):
        if path.stem in tests:
            raise BenchError(f"Two test sets would be named {path.stem!r}. Rename {path}.")
        tests[path.stem] = read_test_set(path, task.label_names)
    return task if len(tests) == len(task.tests) else dataclasses.replace(task, tests=tests)

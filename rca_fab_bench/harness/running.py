"""Scoring one method."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from rca_fab_bench.errors import BenchError, whole_number
from rca_fab_bench.features.registry import featurizer
from rca_fab_bench.harness.evaluation import accuracies, evaluate
from rca_fab_bench.harness.methods import MethodLike, find_method
from rca_fab_bench.harness.trials import MOST_CLIENTS, Experiment, train
from rca_fab_bench.records.benchmark import draw_parameters, load_task
from rca_fab_bench.records.labelled import read_test_set
from rca_fab_bench.records.task import Task
from rca_fab_bench.results.model import Result, Spread
from rca_fab_bench.results.scoring import spread

MOST_SEEDS = 100_000

File = str | os.PathLike[str]


def run(
    method: MethodLike,
    config: str | None = None,
    *,
    params: Mapping[str, Any] | None = None,
    features: str = "vocabulary",
    alpha: float | None = None,
    clients: int | None = None,
    data_seed: int | None = None,
    seeds: int = 5,
    draws: int = 0,
    tests: File | Iterable[File] = (),
    device: str = "cpu",
) -> Result:
    """Train `method` with seeds 0 to `seeds` − 1 and score it on both test sets.

    `method` is a function, a built-in name, `file.py[:Name]` or `module:Name`. The data is `config`, or a fresh
    draw from `alpha`, `clients` and `data_seed`. `draws` reruns the method on that many fresh partitions.
    Each file in `tests` holds labelled records, and is scored under its stem.
    """
    task = _with_tests(load_task(config, alpha=alpha, clients=clients, seed=data_seed), tests)
    return run_experiment(prepare(method, task, params, features, seeds, device), draws)


def prepare(
    method: MethodLike,
    task: Task,
    params: Mapping[str, Any] | None = None,
    features: str = "vocabulary",
    seeds: int = 5,
    device: str = "cpu",
) -> Experiment:
    """An experiment from a user's arguments, checked."""
    whole_number("seeds", seeds, 1, MOST_SEEDS)
    found = find_method(method)
    return Experiment(found, task, found.bind(params or {}), featurizer(features), range(seeds), device)


def run_experiment(experiment: Experiment, draws: int = 0) -> Result:
    """One experiment's result, with its spread over `draws` fresh partitions."""
    [spreads] = redraw([experiment], draws)
    return with_draws(evaluate([experiment])[0], spreads)


def with_draws(result: Result, spreads: dict[str, Spread]) -> Result:
    """`result` with what `redraw` found for it, if anything."""
    if not spreads:
        return result
    draws = len(next(iter(spreads.values())).data_seeds)
    return msgspec.structs.replace(result, draws=spreads, command=f"{result.command} --draws {draws}")


def redraw(experiments: Sequence[Experiment], draws: int) -> list[dict[str, Spread]]:
    """Each experiment's accuracy on partitions of its α and roster size, drawn with data seeds 1 to `draws`.

    Each draw has training seeds of its own. With shared noise the draws would agree more than they should.
    """
    whole_number("draws", draws, 0, MOST_SEEDS)
    if not draws:
        return [{} for _ in experiments]
    data_seeds = range(1, draws + 1)
    originals = dict.fromkeys(experiment.task for experiment in experiments)
    # A few draws at a time: enough to batch well, without holding every draw's features.
    step = max(1, MOST_CLIENTS // 100 // sum(len(task.sizes) for task in originals))
    scores: list[list[dict[str, float]]] = [[] for _ in experiments]
    for start in range(0, draws, step):
        tasks = [
            {task: _redrawn(task, seed) for task in originals} for seed in data_seeds[start : start + step]
        ]
        fresh = [
            dataclasses.replace(e, task=drawn[e.task], seeds=[seed + draw * len(e.seeds) for seed in e.seeds])
            for draw, drawn in enumerate(tasks, start)
            for e in experiments
        ]
        for position, (experiment, trials) in enumerate(zip(fresh, train(fresh), strict=True)):
            scores[position % len(experiments)].append(accuracies(experiment.task, trials))
    return [{test: spread(data_seeds, [draw[test] for draw in mine]) for test in mine[0]} for mine in scores]


def _redrawn(task: Task, seed: int) -> Task:
    alpha, clients, _ = draw_parameters(task.config)
    return dataclasses.replace(load_task(alpha=alpha, clients=clients, seed=seed), tests=task.tests)


def _with_tests(task: Task, files: File | Iterable[File]) -> Task:
    tests = dict(task.tests)
    for path in map(Path, [files] if isinstance(files, str | os.PathLike) else files):
        if path.stem in tests:
            raise BenchError(f"Two test sets would be named {path.stem!r}. Rename {path}.")
        tests[path.stem] = read_test_set(path, task.label_names)
    return task if len(tests) == len(task.tests) else dataclasses.replace(task, tests=tests)

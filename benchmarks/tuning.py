"""Choose the built-in methods' settings again, without a test split.

    python benchmarks/tuning.py [SEARCH ...]

Every task is a fresh draw with a data seed from 1000 up. Models are scored on the records of another draw or, for
new phrasing, on training frames that were kept out of training. The encoder searches need the `encoders` extra.
"""

import argparse
import dataclasses
import functools
import itertools
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rca_fab_bench as rfb
from rca_fab_bench.generator.splits import Split
from rca_fab_bench.harness.trials import Experiment, Trial, prepare, train
from rca_fab_bench.tasks.task import Task, TestSet

FIRST_SEED = 1000
FOLDS = 5
HELD_OUT = "held_out"


def _records(alpha: float, clients: int, seed: int) -> Split:
    return rfb.load_split(rfb.load_task(alpha=alpha, clients=clients, seed=seed).config, "train")


def _held_out(split: Split, rows: NDArray[np.int64]) -> dict[str, TestSet]:
    ids, texts, frames = ([column[row] for row in rows] for column in (split.id, split.text, split.frame_id))
    return {HELD_OUT: TestSet(ids, texts, split.clean_label[rows], frames)}


@functools.cache
def fresh_records(alpha: float, draws: int = 20, clients: int = 6) -> list[Task]:
    """Partitions, each scored on the records of a further draw."""
    other = _records(100, 6, 2 * FIRST_SEED)
    tests = _held_out(other, np.arange(len(other.text)))
    return [
        dataclasses.replace(rfb.load_task(alpha=alpha, clients=clients, seed=seed), tests=tests)
        for seed in range(FIRST_SEED, FIRST_SEED + draws)
    ]


@functools.cache
def fresh_frames(alpha: float) -> list[Task]:
    """One partition five times, each without a fifth of the frames and scored on records of those frames."""

    def folds(split: Split) -> NDArray[np.int64]:
        return np.unique(split.frame_id, return_inverse=True)[1] % FOLDS

    scored, split = _records(1, 6, FIRST_SEED), _records(alpha, 6, FIRST_SEED)
    fold_of = dict(zip(scored.frame_id, folds(scored), strict=True))
    tasks = []
    for fold in range(FOLDS):
        kept = [row for row, frame in enumerate(split.frame_id) if fold_of[frame] != fold]
        sizes = tuple(np.bincount(split.client_id[kept]).tolist())
        tests = _held_out(scored, np.flatnonzero(folds(scored) == fold))
        tasks.append(Task(rfb.LABELS, [split.text[row] for row in kept], split.label[kept], sizes, tests))
    return tasks


@dataclasses.dataclass(frozen=True)
class Case:
    """One situation that a setting should suit. `seeds` is the number of runs on each task."""

    name: str
    tasks: Callable[[], list[Task]]
    features: str = "vocabulary"
    params: dict[str, Any] = dataclasses.field(default_factory=dict)
    seeds: int = 1


@dataclasses.dataclass(frozen=True)
class Search:
    method: str
    cases: Sequence[Case]
    grid: dict[str, Sequence[Any]]


def on_records(alpha: float, draws: int = 20, clients: int = 6, seeds: int = 1, **params: Any) -> Case:
    name = f"α={alpha:g} fabs={clients}" + "".join(f" {key}={value}" for key, value in params.items())
    return Case(name, functools.partial(fresh_records, alpha, draws, clients), params=params, seeds=seeds)


def on_frames(alpha: float, features: str, seeds: int = 1) -> Case:
    return Case(
        f"α={alpha:g} frames {features}", functools.partial(fresh_frames, alpha), features, seeds=seeds
    )


SKEWS = [on_records(1), on_records(0.1)]
ENCODED = [on_frames(alpha, "mpnet") for alpha in (1, 0.1)]
ROSTERS = [on_records(1, seeds=10, epsilon=8), on_records(1, 10, 24, 5), on_records(1, 2, 96, 5)]
SERVER_STEPS = {"server_lr": [0.1, 0.3, 1.0, 3.0], "beta1": [0.5, 0.9], "tau": [1e-3, 1e-2]}

SEARCHES = {
    # For reference only: FedAvg keeps the paper's step.
    "fedavg": Search("fedavg", SKEWS, {"lr": [0.5, 2.0, 8.0, 16.0, 32.0]}),
    "fedprox": Search("fedprox", SKEWS, {"mu": [0.001, 0.01, 0.1, 1.0]}),
    "scaffold": Search("scaffold", SKEWS, {"server_lr": [1.0, 2.0, 4.0, 6.0, 8.0]}),
    "fedavgm": Search("fedavgm", SKEWS, {"momentum": [0.5, 0.7, 0.9], "server_lr": [1.0, 2.0, 4.0, 8.0]}),
    "fedadam": Search("fedadam", SKEWS, SERVER_STEPS),
    "fedyogi": Search("fedyogi", SKEWS, SERVER_STEPS),
    "ridge": Search(
        "ridge",
        [*SKEWS, on_frames(1, "hashed"), on_frames(1, "minilm"), *ENCODED],
        {"penalty": [0.1, 0.3, 1.0, 3.0, 10.0]},
    ),
    "ridge-mpnet": Search("ridge", ENCODED, {"penalty": [0.1, 0.3, 1.0]}),
    "ridge-descriptions": Search("ridge", ENCODED, {"penalty": [0.3, 1.0], "prior": [2.0, 4.0, 8.0, 16.0]}),
    "dp-fedavg-adaptive": Search(
        "dp-fedavg-adaptive", ROSTERS[:2], {"initial_clip": [0.03, 0.3, 1.0], "quantile": [0.1, 0.5]}
    ),
    "dp-centroids": Search(
        "dp-centroids", ROSTERS, {"rounds": [1, 4, 8], "power": [0.5, 0.7, 1.0], "sharpness": [1.0, 2.0, 3.0]}
    ),
    "dp-sgd": Search(
        "dp-sgd",
        [on_records(1, 10, epsilon=epsilon) for epsilon in (1, 3.56, 8)],
        {"clip": [0.3, 1.0], "lr": [2.0, 4.0, 8.0, 16.0, 32.0]},
    ),
    "dp-ridge": Search(
        "dp-ridge",
        [on_records(1, 10, epsilon=1), on_records(1, 10), on_frames(1, "mpnet", 4)],
        {"clip": [0.25, 0.5], "score_noise": [0.15, 0.2, 0.3], "rounds": [24, 48]},
    ),
    "dp-ridge-descriptions": Search(
        "dp-ridge", [on_frames(1, "mpnet", 4)], {"prior": [2.0, 4.0, 8.0], "score_noise": [0.1, 0.2]}
    ),
}


def balanced_accuracy(task: Task, trial: Trial) -> float:
    """Each class counts equally, as in the benchmark's test sets."""
    labels, [predicted] = task.tests[HELD_OUT].labels, trial.predictions[HELD_OUT]
    return statistics.fmean((predicted[labels == label] == label).mean() for label in np.unique(labels))


def scores(method: str, case: Case, settings: Sequence[dict[str, Any]]) -> list[float]:
    """Each setting's mean score in one case."""
    tasks = case.tasks()

    def experiment(setting: dict[str, Any], place: int) -> Experiment:
        # Seeds differ from task to task, or every task would meet the same noise.
        seeds = range(FIRST_SEED + place * case.seeds, FIRST_SEED + (place + 1) * case.seeds)
        return dataclasses.replace(
            prepare(method, tasks[place], case.params | setting, case.features), seeds=seeds
        )

    experiments = [experiment(setting, place) for setting in settings for place in range(len(tasks))]
    found = [
        balanced_accuracy(each.task, trial)
        for each, trials in zip(experiments, train(experiments), strict=True)
        for trial in trials
    ]
    return np.reshape(found, (len(settings), -1)).mean(1).tolist()


def report(name: str, search: Search) -> None:
    """Print the grid, best mean first."""
    settings = [
        dict(zip(search.grid, values, strict=True)) for values in itertools.product(*search.grid.values())
    ]
    table = 100 * np.array([scores(search.method, case, settings) for case in search.cases]).T
    print(f"\n{name}: mean | {' | '.join(case.name for case in search.cases)}")
    for row in np.argsort(-table.mean(1), kind="stable"):
        cells = " ".join(f"{score:5.1f}" for score in (table[row].mean(), *table[row]))
        print(cells, "", *(f"{key}={value:g}" for key, value in settings[row].items()), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "searches", nargs="*", metavar="SEARCH", help=f"any of {', '.join(SEARCHES)} (default: all)"
    )
    names = parser.parse_args().searches or list(SEARCHES)
    if unknown := set(names) - set(SEARCHES):
        parser.error(f"unknown search: {', '.join(sorted(unknown))}")
    for name in names:
        report(name, SEARCHES[name])

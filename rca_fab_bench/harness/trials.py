"""Training methods and collecting their predictions, many runs at a time."""

import dataclasses
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rca_fab_bench import randomness
from rca_fab_bench.errors import BenchError, require_memory
from rca_fab_bench.features.registry import Featurizer, featurizer
from rca_fab_bench.federation import models
from rca_fab_bench.federation.blame import blaming
from rca_fab_bench.federation.ledger import Ledger
from rca_fab_bench.federation.roster import Roster
from rca_fab_bench.federation.run import Run, seed_global_generators
from rca_fab_bench.federation.scheduler import execute, isolated
from rca_fab_bench.federation.server import Call
from rca_fab_bench.harness.methods import Method
from rca_fab_bench.records.task import Task

# How much is trained at once. Runs are limited by their servers' memory, clients by their states'.
MOST_RUNS = 256
MOST_CLIENTS = 30_000


@dataclass(frozen=True, eq=False)
class Experiment:
    """A method with its parameters, on one task, over some seeds.

    With `random_labels`, each seed trains on labels drawn at random. `tap` and `rewrite` go to each `Run`.
    """

    method: Method
    task: Task
    params: dict[str, Any] = field(default_factory=dict)
    featurizer: Featurizer = field(default_factory=lambda: featurizer("vocabulary"))
    seeds: Sequence[int] = range(5)
    device: str = "cpu"
    random_labels: bool = False
    tap: Callable[[Call, Any], Any] | None = None
    rewrite: Callable[[Call], Call] | None = None


@dataclass(frozen=True)
class Trial:
    """What one seed gave: predictions [models, records] by test set, and the ledger.

    There is one model, or one for each client when the method returns `Federation.local`'s.
    """

    seed: int
    predictions: dict[str, NDArray[np.int64]]
    ledger: Ledger
    read_text: bool


class _Material:
    """A task under one featurizer: the roster, and all test texts in one shuffled list."""

    def __init__(self, task: Task, features: Featurizer, device: str) -> None:
        self.roster = Roster.of(task, features, device)
        texts = [text for test in task.tests.values() for text in test.texts]
        order = randomness.permutation(randomness.key("test order"), len(texts))
        self.texts = [texts[row] for row in order.tolist()]
        self.x = torch.from_numpy(features(self.texts)).to(device)
        ends = np.cumsum([len(test.texts) for test in task.tests.values()], dtype=np.int64)
        self.places = dict(zip(task.tests, np.split(np.argsort(order), ends), strict=False))
        self._relabelled: dict[int, Roster] = {}

    def with_random_labels(self, seed: int) -> Roster:
        if seed not in self._relabelled:
            draws = randomness.uniform(randomness.key(seed, "random labels"), len(self.roster.texts))
            y = torch.from_numpy(draws * len(self.roster.label_names)).to(self.roster.y)
            self._relabelled[seed] = dataclasses.replace(self.roster, y=y)
        return self._relabelled[seed]


_materials: weakref.WeakKeyDictionary[Task, dict[tuple[str, str], _Material]] = weakref.WeakKeyDictionary()


def train(experiments: Sequence[Experiment]) -> list[list[Trial]]:
    """Each experiment's trials, in the order of its seeds."""
    trials: dict[tuple[int, int], Trial] = {}
    inputs = {(e.task, e.featurizer.name): e.featurizer for e in experiments}
    dense = sum(len(task.texts) * getattr(f(task.texts[:1]), "nbytes", 0) for (task, _), f in inputs.items())
    for chunk in _chunks(experiments):
        # An experiment's first seed shows what the others will keep.
        firsts = [(trials[i, e.seeds[0]], e) for i, e in enumerate(experiments) if (i, e.seeds[0]) in trials]
        kept = sum(rows.nbytes * len(e.seeds) for first, e in firsts for rows in first.predictions.values())
        require_memory(dense + kept, "Training", "Use fewer clients, records or seeds, or narrower features.")
        materials = [_material(experiments[index]) for index, _ in chunk]
        runs = [
            _run(experiments[i], seed, material) for (i, seed), material in zip(chunk, materials, strict=True)
        ]
        execute(runs)
        with isolated(), torch.no_grad():
            trials.update(zip(chunk, map(_trial, runs, materials), strict=True))
    return [
        [trials[index, seed] for seed in experiment.seeds] for index, experiment in enumerate(experiments)
    ]


def _chunks(experiments: Sequence[Experiment]) -> Iterator[list[tuple[int, int]]]:
    """(experiment, seed) pairs. Those of one task and seed stay together, as they batch best."""
    tasks = {task: place for place, task in enumerate(dict.fromkeys(e.task for e in experiments))}
    pairs = [(index, seed) for index, experiment in enumerate(experiments) for seed in experiment.seeds]
    pairs.sort(key=lambda pair: (tasks[experiments[pair[0]].task], pair[1]))
    chunk: list[tuple[int, int]] = []
    clients = 0
    for index, seed in pairs:
        chunk.append((index, seed))
        clients += len(experiments[index].task.sizes)
        if len(chunk) >= MOST_RUNS or clients >= MOST_CLIENTS:
            yield chunk
            chunk, clients = [], 0
    if chunk:
        yield chunk


def _material(experiment: Experiment) -> _Material:
    known, key = _materials.setdefault(experiment.task, {}), (experiment.featurizer.name, experiment.device)
    if key not in known:
        try:
            torch.zeros(1, device=experiment.device).item()
        except (RuntimeError, AssertionError, ImportError) as error:
            raise BenchError(
                f"Cannot use the device {experiment.device!r}: {str(error).splitlines()[0]}"
            ) from error
        known[key] = _Material(experiment.task, experiment.featurizer, experiment.device)
    return known[key]


def _run(experiment: Experiment, seed: int, material: _Material) -> Run:
    roster = material.with_random_labels(seed) if experiment.random_labels else material.roster
    return Run(
        experiment.method.function, experiment.params, roster, seed, experiment.tap, experiment.rewrite
    )


def _trial(run: Run, material: _Material) -> Trial:
    if not all(isinstance(model, torch.Tensor) for model in run.models):
        seed_global_generators(run.key("prediction"))
    with blaming(run.method):
        predicted = np.stack(
            [
                models.predict(model, material.texts, material.x, run.roster.label_names)
                for model in run.models
            ]
        )
    read_text = any(e.read_text for e in run.ledger.exchanges) or any(map(models.reads_text, run.models))
    return Trial(
        run.seed, {name: predicted[:, rows] for name, rows in material.places.items()}, run.ledger, read_text
    )

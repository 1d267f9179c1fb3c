"""Training methods and collecting their predictions, many runs at a time."""

import dataclasses
import functools
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from rca_fab_bench import randomness
from rca_fab_bench.errors import BenchError, require_memory, whole_number
from rca_fab_bench.features.registry import Featurizer, featurizer
from rca_fab_bench.federation import models
from rca_fab_bench.federation.blame import blaming
from rca_fab_bench.federation.ledger import Ledger
from rca_fab_bench.federation.own_code import OwnCode
from rca_fab_bench.federation.roster import Roster
from rca_fab_bench.federation.server import Personalised
from rca_fab_bench.guard import running_a_method
from rca_fab_bench.harness.methods import Method, MethodLike, find_method
from rca_fab_bench.harness.snapshots import Notes, Snapshot
from rca_fab_bench.results.model import CurvePoint
from rca_fab_bench.runtimes.run import Run, Tap, seed_global_generators
from rca_fab_bench.runtimes.scheduler import execute
from rca_fab_bench.tasks.registry import features_of
from rca_fab_bench.tasks.task import Task
from rca_fab_bench.tasks.validation import Validation

MOST_SEEDS = 100_000
# How much is trained at once. Runs are limited by their servers' memory, clients by their states'.
MOST_RUNS = 256
MOST_CLIENTS = 30_000

Runtime = Literal["batched", "loop"]
Predictions = dict[str, NDArray[np.int64]]


@dataclass(frozen=True, eq=False)
class Experiment:
    """A method with its parameters, on one task, over some seeds.

    `disguise(roster, seed)`, if given, returns other records to train on. `keep` asks for the `models` and `notes`
    of each trial. `max_epsilon`, `tap` and `secret` go to each `Run`. `validation` says how `scored_on` made the task.
    """

    method: Method
    task: Task
    params: dict[str, Any] = field(default_factory=dict)
    featurizer: Featurizer = field(default_factory=lambda: featurizer("vocabulary"))
    seeds: Sequence[int] = range(5)
    device: str = "auto"
    runtime: Runtime = "batched"
    max_epsilon: float | None = None
    keep: tuple[Literal["models", "notes"], ...] = ()
    disguise: Any = None
    tap: Tap | None = None
    secret: bool = False
    validation: Validation = False


def prepare(
    method: MethodLike,
    task: Task,
    params: Mapping[str, Any] | None = None,
    features: str | None = None,
    seeds: int = 5,
    device: str = "auto",
) -> Experiment:
    """An experiment from a user's arguments, checked."""
    seeds, found = whole_number("seeds", seeds, 1, MOST_SEEDS), find_method(method)
    kind = featurizer(found.features(features_of(task.config)) if features is None else features)
    return Experiment(found, task, found.bind(params or {}), kind, range(seeds), device)


class Witness(NamedTuple):
    """All that one model of a run predicted, for replay to compare. A shared model has no `site`."""

    site: int | None
    predictions: NDArray[np.int64]


@dataclass
class Trial:
    """What one seed gave: predictions [models, records] by test set, and the ledger.

    There is one row, unless a record has neither a model of its site's nor a shared one: then each site's model
    answers it, in a row of its own. Only a run with a tap has a `witness`.
    """

    seed: int
    ledger: Ledger = field(default_factory=Ledger)
    predictions: Predictions = field(default_factory=dict)
    witness: Witness | None = None
    read_text: bool = False
    curve: list[CurvePoint] = field(default_factory=list)
    model: Any = None
    notes: Notes = field(default_factory=Notes)


class Featurized:
    """A task under one featurizer: the roster, and all test texts in one shuffled list.

    `sites` has the place in the roster of each text's site, or -1 if that is no member.
    """

    def __init__(self, task: Task, features: Featurizer, device: str) -> None:
        if device == "auto":  # Only large models read tokens.
            device = "cuda" if features.kind == "text" and torch.cuda.is_available() else "cpu"
        try:
            torch.zeros(1, device=device).item()
        except (RuntimeError, AssertionError, ImportError) as error:
            raise BenchError(f"Cannot use the device {device!r}: {str(error).splitlines()[0]}") from error
        texts = [text for test in task.tests.values() for text in test.texts]
        self.losses = features.losses([*task.texts, *texts])
        self.roster = Roster.of(task, features, device)
        order = randomness.permutation(randomness.key("test order"), len(texts))
        self.texts = [texts[row] for row in order.tolist()]
        self.x = features(self.texts)
        members: dict[str | None, int] = {name: place for place, name in enumerate(task.site_names)}
        names = [name for test in task.tests.values() for name in test.sites or repeat(None, len(test.texts))]
        self.sites = np.array([members.get(name, -1) for name in names], np.int64)[order]
        ends = np.cumsum([len(test.texts) for test in task.tests.values()], dtype=np.int64)
        self.places = dict(zip(task.tests, np.split(np.argsort(order), ends), strict=False))


_featurized: weakref.WeakKeyDictionary[Task, dict[tuple[str, str], Featurized]] = weakref.WeakKeyDictionary()


def featurized(experiment: Experiment) -> Featurized:
    known, key = _featurized.setdefault(experiment.task, {}), (experiment.featurizer.name, experiment.device)
    if key not in known:
        known[key] = Featurized(experiment.task, experiment.featurizer, experiment.device)
    return known[key]


def train(experiments: Sequence[Experiment]) -> list[list[Trial]]:
    """Each experiment's trials, in the order of its seeds."""
    trials: dict[tuple[int, int], Trial] = {}
    inputs = {(e.task, e.featurizer.name): e.featurizer for e in experiments}
    dense = sum(len(task.texts) * getattr(f(task.texts[:1]), "nbytes", 0) for (task, _), f in inputs.items())
    snapshot, disguised = functools.cache(_snapshot), functools.cache(_disguised)
    for chunk in _chunks(experiments):
        # An experiment's first seed shows what the others will keep.
        firsts = [(trials[i, e.seeds[0]], e) for i, e in enumerate(experiments) if (i, e.seeds[0]) in trials]
        kept = sum(rows.nbytes * len(e.seeds) for first, e in firsts for rows in first.predictions.values())
        require_memory(dense + kept, "Training", "Use fewer clients, records or seeds, or narrower features.")
        runs = []
        for index, seed in chunk:
            each, trial = experiments[index], trials.setdefault((index, seed), Trial(seed))
            method = snapshot(each).copy(trial.notes if "notes" in each.keep else None)
            roster = disguised(each.disguise, featurized(each).roster, seed)
            observe = functools.partial(_observe, each, snapshot(each), trial)
            options = (
                each.runtime == "batched",
                each.max_epsilon,
                observe,
                each.tap,
                trial.ledger,
                each.secret,
            )
            runs.append(Run(method, {}, roster, seed, OwnCode(each.method.home), *options))
        with running_a_method():
            execute(runs)
        disguised.cache_clear()
    return [
        [trials[index, seed] for seed in experiment.seeds] for index, experiment in enumerate(experiments)
    ]


def accuracies(task: Task, predictions: Predictions) -> dict[str, float]:
    return {name: float((predictions[name] == test.labels).mean()) for name, test in task.tests.items()}


def with_random_labels(roster: Roster, seed: int) -> Roster:
    """A disguise: the same texts, with labels drawn at random."""
    draws = randomness.uniform(randomness.key(seed, "random labels"), len(roster.texts))
    return dataclasses.replace(roster, y=(draws * len(roster.facts.label_names)).astype(np.int64))


def _snapshot(experiment: Experiment) -> Snapshot:
    data = featurized(experiment)
    with blaming(experiment.method.function):
        snapshot = Snapshot(experiment.method, experiment.params)
        snapshot.refuse_records(data.roster, data.texts)
    return snapshot


def _disguised(disguise: Any, roster: Roster, seed: int) -> Roster:
    return disguise(roster, seed) if disguise else roster


def _chunks(experiments: Sequence[Experiment]) -> Iterator[list[tuple[int, int]]]:
    """(experiment, seed) pairs. Those of one task and seed stay together, as they batch best."""
    tasks = {task: place for place, task in enumerate(dict.fromkeys(e.task for e in experiments))}
    pairs = [(index, place) for index, each in enumerate(experiments) for place in range(len(each.seeds))]
    pairs.sort(key=lambda pair: (tasks[experiments[pair[0]].task], pair[1]))
    chunk: list[tuple[int, int]] = []
    clients = 0
    for index, place in pairs:
        chunk.append((index, experiments[index].seeds[place]))
        clients += len(experiments[index].task.sizes)
        if len(chunk) >= MOST_RUNS or clients >= MOST_CLIENTS:
            yield chunk
            chunk, clients = [], 0
    if chunk:
        yield chunk


def _observe(experiment: Experiment, snapshot: Snapshot, trial: Trial, run: Run, final: bool) -> None:
    """Score a run's models, and let go of them."""
    data, ledger, (found, run.models) = featurized(experiment), run.ledger, (run.models, [])
    if not final and experiment.disguise:
        return
    if not all(isinstance(model, torch.Tensor) for model in found):
        seed_global_generators(run.key("prediction"))
    owned = dict(zip(run.owners, found, strict=True))
    predictions, answers = _predict(data, owned)
    if not final:
        accuracy = accuracies(experiment.task, predictions)
        trial.curve.append(CurvePoint(rounds=len(ledger.releases), bytes=ledger.bytes, accuracy=accuracy))
        return
    trial.predictions = predictions
    trial.read_text = any(each.read_text for each in ledger.exchanges) or any(map(models.reads_text, found))
    if experiment.tap and answers:
        witness = _witness(answers, run.seed)
        trial.witness = Witness(witness, answers[witness])
    if "models" in experiment.keep:
        trial.model = _as_returned(snapshot.as_the_callers(owned, run.code), experiment.task)


def _predict(data: Featurized, owned: dict[int | None, Any]) -> tuple[Predictions, dict[int | None, Any]]:
    """The predictions by test set, and by owner. Each model is given only the records that it answers for."""
    if list(owned) == [None] and data.texts:
        answer = models.predict(owned[None], data.texts, data.x, data.roster.facts)
        return {name: answer[None, rows] for name, rows in data.places.items()}, {None: answer}
    unclaimed = ~np.isin(data.sites, [site for site in owned if site is not None])
    stand_ins = {owner: row for row, owner in enumerate([None] if None in owned else owned)}
    predicted = np.zeros((len(stand_ins) if unclaimed.any() else 1, len(data.texts)), np.int64)
    answers = {}
    for owner, model in owned.items():
        own = data.sites == (-2 if owner is None else owner)
        asked = own | unclaimed if owner in stand_ins else own
        if asked.all():
            answers[owner] = models.predict(model, data.texts, data.x, data.roster.facts)
        elif len(rows := np.flatnonzero(asked)):
            texts = [data.texts[row] for row in rows.tolist()]
            answers[owner] = models.predict(model, texts, data.x[rows], data.roster.facts)
        else:
            continue
        predicted[:, own] = answers[owner][own[asked]]
        if owner in stand_ins and unclaimed.any():
            predicted[stand_ins[owner], unclaimed] = answers[owner][unclaimed[asked]]
    return {
        name: predicted[: None if unclaimed[rows].any() else 1, rows] for name, rows in data.places.items()
    }, answers


def _witness(answers: dict[int | None, Any], seed: int) -> int | None:
    """The shared model and a site's take turns. That site has the most to answer, and another ran before it."""
    sites = [site for site in answers if site is not None]
    if not sites or (None in answers and seed % 2 == 0):
        return None
    return max(reversed(sites[1:] or sites), key=lambda site: len(answers[site]))


def _as_returned(owned: dict[int | None, Any], task: Task) -> Any:
    local = {task.site_names[site]: model for site, model in owned.items() if site is not None}
    if None not in owned:
        return list(local.values())
    return Personalised(owned[None], local) if local else owned[None]

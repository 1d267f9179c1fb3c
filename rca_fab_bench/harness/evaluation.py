"""From trials to a result: scores from the predictions; track, ε and bytes from the ledgers."""

import dataclasses
import functools
import itertools
import json
import platform
import shlex
import statistics
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import torch

import rca_fab_bench
from rca_fab_bench.errors import whole_number
from rca_fab_bench.federation.ledger import Ledger
from rca_fab_bench.harness.guarantee import guarantee
from rca_fab_bench.harness.trials import (
    MOST_CLIENTS,
    MOST_SEEDS,
    Experiment,
    Trial,
    accuracies,
    featurized,
    train,
    with_random_labels,
)
from rca_fab_bench.results.model import (
    MAX_NAME_LENGTH,
    CurvePoint,
    DatasetId,
    Privacy,
    Result,
    Spread,
    weakest,
)
from rca_fab_bench.results.scoring import SCORER_VERSION, score, spread
from rca_fab_bench.tasks.registry import features_of, load_task, redrawn
from rca_fab_bench.tasks.task import Task
from rca_fab_bench.tasks.validation import Validation, scored_on

_SYMBOLS = {"noise_multiplier": "σ", "epsilon": "ε"}
_VERSIONS = {
    "rca_fab_bench": rca_fab_bench.__version__,
    "python": platform.python_version(),
    "torch": str(torch.__version__),
    "numpy": np.__version__,
}


def evaluate(
    experiments: Sequence[Experiment],
    trials: Sequence[Sequence[Trial]] | None = None,
    draws: Sequence[int] = (),
) -> list[Result]:
    """The experiments' results, from their `trials` or from training them together.

    Private ones are trained on random labels as well. Each is also trained on its number of `draws`, which are fresh
    partitions, and its ε is the limit there.
    """
    draws = draws or [0] * len(experiments)
    results = list(map(_summary, experiments, train(experiments) if trials is None else trials, draws))
    blind = {
        index: _rerun(experiments[index], disguise=with_random_labels)
        for index, result in enumerate(results)
        if result.privacy
    }
    random_labels = _mean_accuracies(blind)
    limited = [
        _rerun(e, r.privacy.limit if r.privacy else None) for e, r in zip(experiments, results, strict=True)
    ]
    return [
        msgspec.structs.replace(results[index], random_labels=random_labels.get(index), draws=spreads or None)
        for index, spreads in enumerate(_redraw(limited, draws))
    ]


def check_draws(task: Task, draws: int) -> int:
    """Refuse, before any training, a number of draws that `evaluate` could not give."""
    if draws := whole_number("draws", draws, 0, MOST_SEEDS):
        redrawn(task.config, draws)
    return draws


def weakest_guarantee(ledgers: Sequence[Ledger]) -> Privacy | None:
    """The largest ε of any site in any ledger, at the weakest unit and with the most trust."""
    if not Ledger.joined(ledgers).track.endswith("-dp"):
        return None
    accounts = dict.fromkeys(account for ledger in ledgers for account in ledger.accounts())
    return weakest(list(map(guarantee, accounts)))


def _summary(experiment: Experiment, trials: Sequence[Trial], draws: int) -> Result:
    """Seeds may differ in what they release. The result has the weakest claim and the largest cost of any."""
    task, ledgers = experiment.task, [trial.ledger for trial in trials]
    joined, privacy = Ledger.joined(ledgers), weakest_guarantee(ledgers)
    dearest = max(ledgers, key=lambda ledger: ledger.bytes)
    clipped = [
        e.clipped_fraction for each in ledgers for e in each.exchanges[-1:] if e.clipped_fraction is not None
    ]
    return Result(
        name=_default_name(experiment),
        method=experiment.method.name,
        params=experiment.params,
        dataset=DatasetId(config=task.config, version=task.version, sha256=task.sha256),
        track=joined.track,
        features="text" if any(trial.read_text for trial in trials) else experiment.featurizer.kind,
        featurizer=experiment.featurizer.name,
        seeds=[trial.seed for trial in trials],
        scores={
            name: score(
                test, np.stack(np.broadcast_arrays(*(t.predictions[name] for t in trials))), task.label_names
            )
            for name, test in task.tests.items()
        },
        validation=bool(experiment.validation),
        privacy=privacy,
        personalised=joined.scored_at_clients,
        server_saw=joined.server_saw,
        communication_bytes=dearest.bytes,
        bytes_down=dearest.bytes_down,
        bytes_up=dearest.bytes_up,
        rounds=max(len(ledger.releases) for ledger in ledgers),
        passes=max(ledger.passes for ledger in ledgers),
        curve=list(map(_mean_point, zip(*(trial.curve for trial in trials), strict=False))),
        scorer_version=SCORER_VERSION,
        versions=_VERSIONS,
        command=_command(experiment, draws, privacy),
        diagnostics=({"clipped_fraction": statistics.fmean(clipped)} if clipped else {})
        | featurized(experiment).losses,
    )


def _mean_point(points: Sequence[CurvePoint]) -> CurvePoint:
    return CurvePoint(
        rounds=max(point.rounds for point in points),
        bytes=max(point.bytes for point in points),
        accuracy={
            test: statistics.fmean(point.accuracy[test] for point in points) for test in points[0].accuracy
        },
    )


def _mean_accuracies(experiments: dict[Any, Experiment]) -> dict[Any, dict[str, float]]:
    """Train them together, and give each one's mean accuracy by test set, under its key."""
    means = {}
    for (key, experiment), trials in zip(experiments.items(), train([*experiments.values()]), strict=True):
        each = [accuracies(experiment.task, trial.predictions) for trial in trials]
        means[key] = {test: statistics.fmean(found[test] for found in each) for test in each[0]}
    return means


def _rerun(experiment: Experiment, limit: float | None = None, **changes: Any) -> Experiment:
    return dataclasses.replace(experiment, keep=(), tap=None, max_epsilon=limit, **changes)


def _redraw(experiments: Sequence[Experiment], draws: Sequence[int]) -> list[dict[str, Spread]]:
    """Each experiment's accuracies on its number of `draws`: partitions like its own, with data seeds from 1.

    Each draw has training seeds of its own. With shared noise the draws would agree more than they should.
    """
    # A few draws at a time: enough to batch well, without holding every draw's features.
    sites = sum(len(task.sizes) for task in {each.task for each in experiments})
    step = max(1, MOST_CLIENTS // 100 // max(1, sites))
    scores: dict[tuple[int, int], dict[str, float]] = {}
    for start in range(0, max(draws, default=0), step):
        fresh, drawn = {}, functools.cache(_redrawn)
        for draw, (index, each) in itertools.product(range(start, start + step), enumerate(experiments)):
            if draw < draws[index]:
                seeds = [seed + draw * len(each.seeds) for seed in each.seeds]
                task = drawn(each.task, draw + 1, each.validation)
                fresh[index, draw] = dataclasses.replace(each, task=task, seeds=seeds)
        scores |= _mean_accuracies(fresh)
    return [
        {
            test: spread(range(1, count + 1), [scores[index, draw][test] for draw in range(count)])
            for test in scores.get((index, 0), ())
        }
        for index, count in enumerate(draws)
    ]


def _redrawn(task: Task, seed: int, validation: Validation) -> Task:
    fresh = load_task(redrawn(task.config, seed))
    return scored_on(dataclasses.replace(fresh, tests=task.tests), validation)


def _default_name(experiment: Experiment) -> str:
    words = [
        experiment.method.name,
        *(f"{_SYMBOLS.get(k, k)}={_short(v)}" for k, v in experiment.params.items()),
    ]
    if experiment.featurizer.name != "vocabulary":
        words.append(f"({experiment.featurizer.name.partition('@')[0]})")
    return " ".join(words)[:MAX_NAME_LENGTH]


def _command(experiment: Experiment, draws: int, privacy: Privacy | None) -> str:
    """The command that repeats an experiment. It carries the ε that was spent, as a limit."""
    words = ["rca-fab-bench", "run", experiment.method.spec, "--config", experiment.task.config]
    if experiment.featurizer.name != experiment.method.features(features_of(experiment.task.config)):
        words += ["--features", experiment.featurizer.name]
    if experiment.validation:
        words.append("--held-out-frames" if experiment.validation == "frames" else "--validation")
    for name, value in experiment.params.items():
        words += ["--set", f"{name}={_setting(value)}"]
    if len(experiment.seeds) != 5:
        words += ["--seeds", str(len(experiment.seeds))]
    if draws:
        words += ["--draws", str(draws)]
    if privacy:
        words += ["--max-epsilon", f"{privacy.limit:g}"]
    return shlex.join(words)


def _setting(value: Any) -> str:
    """A value as `--set` reads it. Text that would be read as something else is quoted."""
    reserved = ("true", "false", "none", "null", "nan", "inf", "infinity")
    is_word = isinstance(value, str) and value.isidentifier() and value.lower() not in reserved
    return value if is_word else json.dumps(value, default=repr)


def _short(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)

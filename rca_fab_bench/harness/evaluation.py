"""From trials to a result: scores from the predictions; track, ε and bytes from the ledgers."""

import dataclasses
import functools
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
from rca_fab_bench.federation.ledger import Ledger, Track
from rca_fab_bench.harness.guarantee import guarantee
from rca_fab_bench.harness.trials import Experiment, Trial, train
from rca_fab_bench.records.task import Task
from rca_fab_bench.results.model import MAX_NAME_LENGTH, DatasetId, Privacy, Result
from rca_fab_bench.results.scoring import SCORER_VERSION, score

# Seeds could differ in what they release. The result takes the weakest claim of any.
_WEAKEST_FIRST: tuple[Track, ...] = ("centralized", "federated", "record-dp", "client-dp", "local")
_SYMBOLS = {"noise_multiplier": "σ", "epsilon": "ε"}


def evaluate(experiments: Sequence[Experiment]) -> list[Result]:
    """Train and score experiments together. Private ones are trained on random labels as well."""
    trials = train(experiments)
    return with_random_labels(experiments, list(map(summarize, experiments, trials)))


def summarize(experiment: Experiment, trials: Sequence[Trial]) -> Result:
    """The result of one experiment's trials."""
    task, ledgers = experiment.task, [trial.ledger for trial in trials]
    track = min((ledger.track for ledger in ledgers), key=_WEAKEST_FIRST.index)
    clipped = [
        e.clipped_fraction
        for ledger in ledgers
        for e in ledger.exchanges[-1:]
        if e.clipped_fraction is not None
    ]
    return Result(
        name=default_name(experiment),
        method=experiment.method.name,
        params=experiment.params,
        dataset=DatasetId(config=task.config, version=task.version, sha256=task.sha256),
        track=track,
        features="text" if any(trial.read_text for trial in trials) else experiment.featurizer.kind,
        featurizer=experiment.featurizer.name,
        seeds=[trial.seed for trial in trials],
        scores={
            name: score(
                test, np.stack(np.broadcast_arrays(*(t.predictions[name] for t in trials))), task.label_names
            )
            for name, test in task.tests.items()
        },
        privacy=weakest_guarantee(ledgers) if track.endswith("-dp") else None,
        communication_bytes=max(ledger.bytes for ledger in ledgers),
        rounds=max(len(ledger.releases) for ledger in ledgers),
        passes=max(ledger.passes for ledger in ledgers),
        scorer_version=SCORER_VERSION,
        versions=_versions(),
        command=command(experiment),
        diagnostics={"clipped_fraction": statistics.fmean(clipped)} if clipped else {},
    )


def weakest_guarantee(ledgers: Sequence[Ledger]) -> Privacy:
    """The largest ε of any ledger, at the weakest unit and with the most trust."""
    distinct = dict.fromkeys(tuple(ledger.mechanisms) for ledger in ledgers)
    found = [guarantee(releases) for releases in distinct]
    return msgspec.structs.replace(
        max(found, key=lambda privacy: privacy.epsilon),
        unit="record" if any(privacy.unit == "record" for privacy in found) else "client",
        trusted_server=any(privacy.trusted_server for privacy in found),
    )


def with_random_labels(experiments: Sequence[Experiment], results: Sequence[Result]) -> list[Result]:
    """`results`, the private ones with the accuracy that their public prior gives without the fabs."""
    private = {
        index: dataclasses.replace(experiment, random_labels=True)
        for index, (experiment, result) in enumerate(zip(experiments, results, strict=True))
        if result.privacy
    }
    results = list(results)
    for (index, experiment), trials in zip(private.items(), train(list(private.values())), strict=True):
        results[index] = msgspec.structs.replace(
            results[index], random_labels=accuracies(experiment.task, trials)
        )
    return results


def accuracies(task: Task, trials: Sequence[Trial]) -> dict[str, float]:
    """The mean accuracy on each test set."""
    return {
        name: statistics.fmean(float((trial.predictions[name] == test.labels).mean()) for trial in trials)
        for name, test in task.tests.items()
    }


def default_name(experiment: Experiment) -> str:
    words = [
        experiment.method.name,
        *(f"{_SYMBOLS.get(k, k)}={_short(v)}" for k, v in experiment.params.items()),
    ]
    if experiment.featurizer.name != "vocabulary":
        words.append(f"({experiment.featurizer.name.partition('@')[0]})")
    return " ".join(words)[:MAX_NAME_LENGTH]


def command(experiment: Experiment) -> str:
    """The command that repeats an experiment."""
    words = ["rca-fab-bench", "run", experiment.method.spec, "--config", experiment.task.config]
    if experiment.featurizer.name != "vocabulary":
        words += ["--features", experiment.featurizer.name]
    for name, value in experiment.params.items():
        words += ["--set", f"{name}={_setting(value)}"]
    if len(experiment.seeds) != 5:
        words += ["--seeds", str(len(experiment.seeds))]
    return shlex.join(words)


def _setting(value: Any) -> str:
    """A value as `--set` reads it. Text that would be read as something else is quoted."""
    reserved = ("true", "false", "none", "null", "nan", "inf", "infinity")
    is_word = isinstance(value, str) and value.isidentifier() and value.lower() not in reserved
    return value if is_word else json.dumps(value, default=repr)


def _short(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


@functools.cache
def _versions() -> dict[str, str]:
    return {
        "rca_fab_bench": rca_fab_bench.__version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": np.__version__,
    }

"""From what a user submits to what a leaderboard stores. Only a method imports torch."""

import csv
import io
import json
import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from rca_fab_bench.errors import BenchError, MethodError, whole_number
from rca_fab_bench.harness.methods import Method
from rca_fab_bench.harness.replay.fresh_process import FreshProcess
from rca_fab_bench.results.board import Addition
from rca_fab_bench.results.model import Result
from rca_fab_bench.results.predictions import read_predictions, score_predictions
from rca_fab_bench.tasks.registry import load_task

# Entries use seeds 0 to n − 1, and at least this many, so that nobody can pick lucky ones.
FEWEST_SEEDS = 5
REPLAY_MODULE = "rca_fab_bench.harness.replay.check"


@dataclass(frozen=True)
class Submission:
    """A method or a table of predictions, with the arguments of `submit` that describe its entry."""

    method_or_predictions: Any
    name: str
    config: str | None = None
    params: Mapping[str, Any] | None = None
    features: str | None = None
    seeds: int = FEWEST_SEEDS
    draws: int = 0

    @property
    def is_predictions(self) -> bool:
        given = self.method_or_predictions
        if not isinstance(given, str | os.PathLike):
            return not callable(given) and not isinstance(given, Method)
        suffix = Path(given).suffix.lower()
        return suffix not in ("", ".py") and ":" not in suffix


def train_entries(
    submissions: Sequence[Submission], process: FreshProcess
) -> list[tuple[Result, str | None]]:
    """The result of each submission of a kept method, and why replay refuses it, if it does."""
    from rca_fab_bench.harness.evaluation import check_draws, evaluate
    from rca_fab_bench.harness.replay.check import train_and_replay
    from rca_fab_bench.harness.trials import MOST_SEEDS, prepare

    tasks = {config: load_task(config) for config in {each.config for each in submissions}}
    draws = [check_draws(tasks[each.config], each.draws) for each in submissions]
    experiments = []
    loaded: dict[object, Method] = {}
    for each in submissions:
        whole_number("An entry's number of seeds", each.seeds, FEWEST_SEEDS, MOST_SEEDS)
        # Entries of one source batch if they share one loading of it.
        method = each.method_or_predictions
        method = loaded.setdefault((method.files, method.spec), method)
        params = _as_stored(method.bind(each.params or {}))
        experiments.append(prepare(method, tasks[each.config], params, each.features, each.seeds))
    trials, refusals = train_and_replay(experiments, process)
    return [
        (msgspec.structs.replace(result, name=submissions[index].name), refusals.get(index))
        for index, result in enumerate(evaluate(experiments, trials, draws))
    ]


def score_methods(submissions: Sequence[Submission]) -> list[Addition]:
    """Keep each method's source, score it from that, and replay it."""
    with FreshProcess(REPLAY_MODULE) as process, ExitStack() as stack:
        from rca_fab_bench.harness.entries.sources import keep, with_source

        methods = [keep(each.method_or_predictions) for each in submissions]
        for files in filter(None, (method.files for method in methods)):
            stack.enter_context(files.errors_located())
        kept = [replace(s, method_or_predictions=m) for s, m in zip(submissions, methods, strict=True)]
        outcomes = train_entries(kept, process)
        if refused := [f"{result.name!r} is refused. {reason}" for result, reason in outcomes if reason]:
            raise MethodError("\n".join(refused))
    return [with_source(result, method) for (result, _), method in zip(outcomes, methods, strict=True)]


def score_table(submission: Submission) -> Addition:
    """Score predictions. Their file is kept whole, and a table in memory is kept as CSV."""
    given, name = submission.method_or_predictions, submission.name
    if (
        submission.params
        or submission.features not in (None, "vocabulary")
        or (submission.seeds, submission.draws) != (5, 0)
    ):
        raise BenchError("Parameters, features, seeds and draws apply to a method, not to predictions.")
    result = score_predictions(given, load_task(submission.config), name)
    if result.source:
        content, filename = Path(given).expanduser().read_bytes(), result.source.file
    else:
        cells, text = read_predictions(given).cells, io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([cells, *zip(*cells.values(), strict=True)])
        content, filename = text.getvalue().encode(), ".csv"
    command = shlex.join(["rca-fab-bench", "verify", "--leaderboard", ".", f"--name={name}"])
    return Addition(msgspec.structs.replace(result, command=command), content, filename)


def _as_stored(params: Mapping[str, Any]) -> dict[str, Any]:
    """Parameters as they come back from JSON, where a tuple becomes a list. The entry is scored with these."""
    for name, value in params.items():
        if not _is_json(value):
            raise BenchError(
                f"The parameter {name!r} cannot be stored with the entry: {value!r} is not a finite number, text, "
                "a boolean, None, or a list or dict (keyed by text) of those. Set it in the method's own code."
            )
    return json.loads(json.dumps(params))


def _is_json(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_json(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_json, value))
    if isinstance(value, int | float):
        return abs(value) < float("inf")
    return value is None or isinstance(value, str)

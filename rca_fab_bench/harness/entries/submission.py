"""From what a user submits to what a leaderboard stores. Only a method imports torch."""

import csv
import io
import json
import os
import shlex
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from rca_fab_bench.errors import BenchError, MethodError, whole_number
from rca_fab_bench.guard import refuse_in_a_method
from rca_fab_bench.harness.methods import Method
from rca_fab_bench.results.board import Addition, Board, name_taken
from rca_fab_bench.results.model import Result, check_name
from rca_fab_bench.results.predictions import read_predictions, score_predictions
from rca_fab_bench.tasks.registry import load_task
from rca_fab_bench.tasks.task import Task

if TYPE_CHECKING:
    from rca_fab_bench.harness.entries.sources import KeptSource
    from rca_fab_bench.harness.replay.fresh_process import FreshProcess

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
    features: str = "vocabulary"
    seeds: int = FEWEST_SEEDS
    draws: int = 0

    @property
    def is_predictions(self) -> bool:
        given = self.method_or_predictions
        if not isinstance(given, str | os.PathLike):
            return not callable(given) and not isinstance(given, Method)
        suffix = Path(given).suffix.lower()
        return suffix not in ("", ".py") and ":" not in suffix


def enter(submissions: Iterable[Submission], board: Board, overwrite: bool = False) -> list[Result]:
    """Score submissions together and add them to `board`. If any fails, none is added."""
    refuse_in_a_method()
    submissions = list(submissions)
    tasks = {config: load_task(config) for config in {each.config for each in submissions}}
    _check_names([(each.name, tasks[each.config]) for each in submissions], board, overwrite)
    additions = {
        index: _scored_table(each, tasks[each.config])
        for index, each in enumerate(submissions)
        if each.is_predictions
    }
    if methods := {index: each for index, each in enumerate(submissions) if index not in additions}:
        additions.update(zip(methods, _scored_methods(list(methods.values())), strict=True))
    return board.add_all([additions[index] for index in sorted(additions)], overwrite)


def built_in_additions(results: Iterable[Result]) -> list[Addition]:
    """Results of built-in methods with their sources, ready for `Board.add_all`. Nothing is replayed."""
    from rca_fab_bench.harness.entries.sources import built_in

    return [built_in(result.method).with_result(result) for result in results]


def train_entries(
    submissions: Sequence[Submission], sources: Sequence["KeptSource"], process: "FreshProcess"
) -> list[tuple[Result, str | None]]:
    """The entry that each source gives with its submission's settings, and why replay refuses it, if it does."""
    from rca_fab_bench.harness.evaluation import check_draws, evaluate
    from rca_fab_bench.harness.replay.check import train_and_replay
    from rca_fab_bench.harness.trials import MOST_SEEDS, prepare

    methods = {kept: kept.load() for kept in dict.fromkeys(sources)}
    tasks = {config: load_task(config) for config in {each.config for each in submissions}}
    draws = [check_draws(tasks[each.config], each.draws) for each in submissions]
    experiments = []
    for each, kept in zip(submissions, sources, strict=True):
        whole_number("An entry's number of seeds", each.seeds, FEWEST_SEEDS, MOST_SEEDS)
        params = _as_stored(methods[kept].bind(each.params or {}))
        experiments.append(prepare(methods[kept], tasks[each.config], params, each.features, each.seeds))
    trials, refusals = train_and_replay(experiments, process)
    return [
        (
            msgspec.structs.replace(result, name=submissions[index].name, source=sources[index].record),
            refusals.get(index),
        )
        for index, result in enumerate(evaluate(experiments, trials, draws))
    ]


def score_kept_table(content: bytes, suffix: str, name: str, task: Task) -> Result:
    """The entry that the content of a predictions file gives."""
    with tempfile.TemporaryDirectory(prefix="rca-fab-bench-") as folder:
        path = Path(folder, f"predictions{suffix}")
        path.write_bytes(content)
        return _for_readers(score_predictions(path, task, name))


def _scored_methods(submissions: list[Submission]) -> list[Addition]:
    from rca_fab_bench.harness.entries.sources import keep
    from rca_fab_bench.harness.replay.fresh_process import FreshProcess

    with FreshProcess(REPLAY_MODULE) as process, ExitStack() as stack:
        sources = [keep(each.method_or_predictions) for each in submissions]
        for kept in dict.fromkeys(sources):
            stack.enter_context(kept.errors_located())
        outcomes = train_entries(submissions, sources, process)
        if refused := [f"{result.name!r} is refused. {reason}" for result, reason in outcomes if reason]:
            raise MethodError("\n".join(refused))
    return [kept.with_result(result) for (result, _), kept in zip(outcomes, sources, strict=True)]


def _scored_table(submission: Submission, task: Task) -> Addition:
    given, name = submission.method_or_predictions, submission.name
    if submission.params or (submission.features, submission.seeds, submission.draws) != ("vocabulary", 5, 0):
        raise BenchError("Parameters, features, seeds and draws apply to a method, not to predictions.")
    result = score_predictions(given, task, name)
    if result.source:
        return Addition(_for_readers(result), Path(given).expanduser().read_bytes(), result.source.file)
    table = read_predictions(given)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([table.cells, *zip(*table.cells.values(), strict=True)])
    content = text.getvalue().encode()
    return Addition(score_kept_table(content, ".csv", name, task), content, ".csv")


def _for_readers(result: Result) -> Result:
    words = ["rca-fab-bench", "verify", "--leaderboard", ".", f"--name={result.name}"]
    return msgspec.structs.replace(result, command=shlex.join(words))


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


def _check_names(wanted: list[tuple[str, Task]], board: Board, overwrite: bool) -> None:
    taken = {(entry.name, entry.dataset.config, entry.dataset.sha256) for entry in board.entries()}
    seen = set()
    for name, task in wanted:
        check_name(name)
        identity = name, task.config, task.sha256
        if identity in seen:
            raise BenchError(f"Two submissions for {task.config} are named {name!r}.")
        if identity in taken and not overwrite:
            raise name_taken(name, task.config)
        seen.add(identity)

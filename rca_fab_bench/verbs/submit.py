"""Entering a method or predictions on a leaderboard, and showing where it stands."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import Any

from rca_fab_bench.errors import BenchError
from rca_fab_bench.guard import refuse_in_a_method
from rca_fab_bench.harness.entries.submission import FEWEST_SEEDS, Submission, score_methods, score_table
from rca_fab_bench.reports.terminal import describe, describe_rank
from rca_fab_bench.reports.text_table import show
from rca_fab_bench.results.board import name_taken
from rca_fab_bench.results.model import Result, check_name
from rca_fab_bench.results.overall import overall
from rca_fab_bench.results.stored import published_entries
from rca_fab_bench.tasks import registry
from rca_fab_bench.tasks.registry import load_task
from rca_fab_bench.verbs.leaderboard import board_with_page

ALL = "all"

Folder = str | os.PathLike[str]


def submit(
    method_or_predictions: Any,
    name: str,
    *,
    config: str | None = None,
    params: Mapping[str, Any] | None = None,
    features: str | None = None,
    seeds: int = FEWEST_SEEDS,
    draws: int = 0,
    leaderboard: Folder = "leaderboard",
    overwrite: bool = False,
    quiet: bool = False,
) -> Result:
    """Score a method or predictions, enter the result on `leaderboard`, and print its rank unless `quiet`.

    A method is whatever `run` takes. Its source is kept with the entry, which is scored from that source and
    must pass replay. Predictions are a file, a DataFrame or a Dataset. If anything fails, nothing is written.
    `config="all"` enters a method on each task of the overall table, and returns its `Overall` result.
    """
    submission = Submission(method_or_predictions, name, config, params, features, seeds, draws)
    entries = submit_all([submission], leaderboard=leaderboard, overwrite=overwrite)
    joined = overall(entries)
    if not quiet:
        board = board_with_page(leaderboard)
        rivals = {(each.name, each.dataset): each for each in [*published_entries(), *board.entries()]}
        for entry in entries:
            show(f"{describe(entry)}\n\n{describe_rank(entry, rivals.values())}\n")
        if joined:
            show(f"{describe_rank(joined[0], overall(rivals.values()))}\n")
        show(f"Entered on {board.folder / 'index.html'}")
    return joined[0] if joined else entries[0]


def submit_all(
    submissions: Iterable[Submission], *, leaderboard: Folder = "leaderboard", overwrite: bool = False
) -> list[Result]:
    """Enter many submissions, trained in batches and replayed in one process. If any fails, none is entered."""
    refuse_in_a_method()
    board, submissions = board_with_page(leaderboard), [one for each in submissions for one in _by_task(each)]
    board.check()
    _check_names(submissions, [] if overwrite else board.entries())
    tables = [score_table(each) for each in submissions if each.is_predictions]
    code = [each for each in submissions if not each.is_predictions]
    methods = score_methods(code) if code else []
    return board.add_all([(tables if s.is_predictions else methods).pop(0) for s in submissions], overwrite)


def _by_task(submission: Submission) -> list[Submission]:
    if submission.config != ALL:
        return [submission]
    if submission.is_predictions:
        raise BenchError(
            f"Predictions belong to one task. Give one of {', '.join(registry.SUITE)} as the config."
        )
    return [dataclasses.replace(submission, config=config) for config in registry.SUITE]


def _check_names(submissions: list[Submission], entries: list[Result]) -> None:
    taken, seen = {(entry.name, entry.dataset.config, entry.dataset.sha256) for entry in entries}, set()
    for each in submissions:
        check_name(each.name)
        task = load_task(each.config)
        if (identity := (each.name, task.config, task.sha256)) in seen:
            raise BenchError(f"Two submissions for {task.config} are named {each.name!r}.")
        if identity in taken:
            raise name_taken(each.name, task.config)
        seen.add(identity)

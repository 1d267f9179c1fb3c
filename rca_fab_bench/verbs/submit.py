"""Entering a method or predictions on a leaderboard, and showing where it stands."""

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
from rca_fab_bench.results.stored import published_entries
from rca_fab_bench.tasks.registry import load_task
from rca_fab_bench.verbs.leaderboard import board_with_page

Folder = str | os.PathLike[str]


def submit(
    method_or_predictions: Any,
    name: str,
    *,
    config: str | None = None,
    params: Mapping[str, Any] | None = None,
    features: str = "vocabulary",
    seeds: int = FEWEST_SEEDS,
    draws: int = 0,
    leaderboard: Folder = "leaderboard",
    overwrite: bool = False,
    quiet: bool = False,
) -> Result:
    """Score a method or predictions, enter the result on `leaderboard`, and print its rank unless `quiet`.

    A method is whatever `run` takes. Its source is kept with the entry, which is scored from that source and
    must pass replay. Predictions are a file, a DataFrame or a Dataset. If anything fails, nothing is written.
    """
    submission = Submission(method_or_predictions, name, config, params, features, seeds, draws)
    [entry] = submit_all([submission], leaderboard=leaderboard, overwrite=overwrite)
    if not quiet:
        board = board_with_page(leaderboard)
        rivals = {(each.name, each.dataset): each for each in [*published_entries(), *board.entries()]}
        show(f"{describe(entry)}\n\n{describe_rank(entry, rivals.values())}")
        show(f"\nEntered on {board.folder / 'index.html'}")
    return entry


def submit_all(
    submissions: Iterable[Submission], *, leaderboard: Folder = "leaderboard", overwrite: bool = False
) -> list[Result]:
    """Enter many submissions, trained in batches and replayed in one process. If any fails, none is entered."""
    refuse_in_a_method()
    board, submissions = board_with_page(leaderboard), list(submissions)
    board.check()
    _check_names(submissions, [] if overwrite else board.entries())
    tables = [score_table(each) for each in submissions if each.is_predictions]
    code = [each for each in submissions if not each.is_predictions]
    methods = score_methods(code) if code else []
    return board.add_all([(tables if s.is_predictions else methods).pop(0) for s in submissions], overwrite)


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

"""Scoring a table of predictions made by any framework. It is matched to the test records by id."""

import os
import re
import shlex
from pathlib import Path

import numpy as np

from rca_fab_bench import __version__
from rca_fab_bench.errors import BenchError
from rca_fab_bench.records.columns import listing
from rca_fab_bench.records.labelled import label_indices
from rca_fab_bench.records.table import Table, read_table
from rca_fab_bench.results.board import source_record
from rca_fab_bench.results.metrics import Integers
from rca_fab_bench.results.model import DatasetId, Result
from rca_fab_bench.results.scoring import SCORER_VERSION, score
from rca_fab_bench.tasks.registry import load_task
from rca_fab_bench.tasks.task import Task

MAX_SEEDS = 1000
_ABSENT = -1


def read_predictions(source: object) -> Table:
    return read_table(source, {name: (name,) for name in ("id", "prediction", "seed")}, optional=("seed",))


def score_predictions(path: object, task: Task | str | None = None, name: str | None = None) -> Result:
    """Score a file or DataFrame with the columns `id`, `prediction` and, for several runs, `seed`.

    `task` may be a config's name, as for `load_task`. Every seed must cover every test record exactly once.
    """
    if not isinstance(task, Task):
        task = load_task(task)
    table = read_predictions(path)
    if not len(table):
        raise BenchError(f"{table.source} has a header but no predictions.")
    seeds, matched = _match(table, task)
    scores = {test: score(task.tests[test], matched[test][:, None], task.label_names) for test in task.tests}

    file = Path(path).expanduser() if isinstance(path, str | os.PathLike) else None
    if name is None:
        name = file.stem if file else "predictions"
    command = ["rca-fab-bench", "submit", file.name, "--name", name, "--config", task.config] if file else []
    return Result(
        name=name,
        method="predictions",
        dataset=DatasetId(config=task.config, version=task.version, sha256=task.sha256),
        track="self-reported",
        features="unknown",
        seeds=seeds,
        scores=scores,
        scorer_version=SCORER_VERSION,
        versions={"rca_fab_bench": __version__, "numpy": np.__version__},
        source=source_record(file.read_bytes(), file.name, predictions=True) if file else None,
        command=shlex.join(command),
    )


def _match(table: Table, task: Task) -> tuple[list[int], dict[str, Integers]]:
    """The seeds in rising order, and each test set's predictions [seeds, records]."""
    ids = [record for test in task.tests.values() for record in test.ids]
    position = {record: index for index, record in enumerate(ids)}
    labels = label_indices(table["prediction"], task.label_names, table)
    seeds, runs = np.unique(_seeds(table), return_inverse=True)
    if len(seeds) > MAX_SEEDS:
        raise BenchError(f"{table.source} has {len(seeds):,} different seeds. The limit is {MAX_SEEDS:,}.")

    def under(run: int) -> str:
        return f" for seed {seeds[run]}" if "seed" in table else ""

    first_rows: dict[tuple[int, int], int] = {}
    for row, (record, run) in enumerate(zip(table["id"], runs.tolist(), strict=True)):
        if not record:
            raise BenchError(f"{table.where(row)}: the id is missing.")
        if record not in position:
            raise BenchError(
                f"{table.where(row)}: {listing([record])} is not the id of a test record. "
                f"Give the ids of {' and '.join(task.tests)} only, such as {ids[0]!r}."
            )
        if (first := first_rows.setdefault((run, position[record]), row)) != row:
            hint = "" if "seed" in table else " Several runs need a `seed` column."
            raise BenchError(
                f"{table.where(row)}: the id {record!r} is repeated{under(run)}, "
                f"after row {table.rows[first]}.{hint}"
            )
    grid = np.full((len(seeds), len(ids)), _ABSENT)
    grid[runs, [column for _, column in first_rows]] = labels

    matched = {}
    for name, test in task.tests.items():
        matched[name], grid = np.hsplit(grid, [len(test.ids)])
        absent = matched[name] == _ABSENT
        if absent.all():
            raise BenchError(f"{table.source} has no predictions for {name}. Every test set is needed.")
        if absent.any():
            run = int(absent.any(1).argmax())
            missing = [test.ids[index] for index in np.flatnonzero(absent[run])]
            raise BenchError(
                f"{table.source} is missing {len(missing)} of the {len(test.ids)} ids of {name}{under(run)}: "
                f"{listing(missing, 5)}."
            )
    return seeds.tolist(), matched


def _seeds(table: Table) -> list[int]:
    cells = table.cells.get("seed", ["0"] * len(table))
    values = {}
    for cell in dict.fromkeys(cells):
        if not (number := re.fullmatch(r"(-?\d{1,18})(\.0*)?", cell)):
            problem = f"the seed {listing([cell])} is not a whole number" if cell else "the seed is missing"
            raise BenchError(f"{table.where(cells.index(cell))}: {problem}.")
        values[cell] = int(number[1])
    return [values[cell] for cell in cells]

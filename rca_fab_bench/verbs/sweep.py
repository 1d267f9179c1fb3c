"""A sweep from start to end: the grid, its training, and the table and plot."""

import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd
from tqdm import tqdm

from rca_fab_bench.errors import MethodError
from rca_fab_bench.files import OutputFolder
from rca_fab_bench.harness.methods import MethodLike
from rca_fab_bench.harness.sweep.grid import Cell, grid
from rca_fab_bench.harness.sweep.training import stored, train_cells
from rca_fab_bench.harness.workers import check_workers
from rca_fab_bench.records.labelled import csv_bytes
from rca_fab_bench.reports.figures import png
from rca_fab_bench.reports.sweep.plot import plot
from rca_fab_bench.reports.sweep.table import records, table
from rca_fab_bench.results.model import Result
from rca_fab_bench.tasks.validation import Validation

TABLE_FILE = "sweep.csv"
PLOT_FILE = "sweep.png"


def sweep(
    methods: MethodLike | Iterable[MethodLike],
    *,
    config: str | Iterable[str] | None = None,
    alpha: float | Iterable[float] | None = None,
    clients: int | Iterable[int] | None = None,
    data_seed: int | Iterable[int] | None = None,
    draws: int = 0,
    epsilon: float | Iterable[float] | None = None,
    params: Mapping[str, Any] | None = None,
    features: str | Iterable[str] | None = None,
    seeds: int = 5,
    device: str = "auto",
    validation: Validation = False,
    out: str | os.PathLike[str] = "sweep",
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Score every combination of the axes, and return a row for each. Cells that `out` holds are not trained again.

    An axis, and each value of `params`, is one value or a list. `epsilon` and `params` go to the methods that take
    them. `draws` stands for data seeds 1 to `draws`. The table and a plot are written to `out`.
    `validation` is as for `run`: choose settings with it, never on a test set.
    If the method fails in some cells, the others are finished and written before the error is raised.
    """
    check_workers(workers, scheduler)
    cells = grid(
        methods,
        config=config,
        alpha=alpha,
        clients=clients,
        data_seed=data_seed,
        draws=draws,
        epsilon=epsilon,
        params=params,
        features=features,
        seeds=seeds,
        device=device,
        validation=validation,
    )
    folder = OutputFolder(out, "sweep")
    folder.check([TABLE_FILE, PLOT_FILE])
    store = OutputFolder(folder.path / "cells", "sweep")
    outcomes: dict[Cell, Result | MethodError] = dict(stored(cells, store))
    missing = [cell for cell in cells if cell not in outcomes]
    if progress:
        print(f"Cells: {len(outcomes):,} stored, {len(missing):,} to train.", file=sys.stderr)
    training = train_cells(missing, store, workers, scheduler)
    quiet = not (progress and missing)
    outcomes.update(
        iter(tqdm(training, total=len(missing), unit="cell", mininterval=1, miniters=1, disable=quiet))
    )

    results = {cell: outcome for cell in cells if isinstance(outcome := outcomes[cell], Result)}
    if results:
        frame = table(results)
        folder.write({TABLE_FILE: csv_bytes(records(frame)), PLOT_FILE: png(plot(frame))})
    if failed := [cell for cell in cells if cell not in results]:
        first = failed[0]
        name = " ".join([first.label, *(f"{key}={value}" for key, value in first.params.items())])
        rest = f" The others are in {folder.path / TABLE_FILE}." if results else ""
        raise MethodError(
            f"{len(failed):,} of {len(cells):,} cells failed.{rest} "
            f"The first is {name} on {first.config}:\n{outcomes[first]}"
        )
    return frame

"""Results as a pandas DataFrame."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from rca_fab_bench.errors import BenchError
from rca_fab_bench.results.board import Board
from rca_fab_bench.results.model import TEXT_COUNTS, Result
from rca_fab_bench.results.stored import published_entries, read_results
from rca_fab_bench.tasks.registry import DEFAULT, tests_of

if TYPE_CHECKING:
    import pandas as pd

# These columns are always there, with these types, so that code written on one board runs on any other.
_COLUMNS = {
    **dict.fromkeys(["name", "method", "config", "track", "features", "featurizer"], "string"),
    **dict.fromkeys([*(f"{test}_accuracy" for test in tests_of(DEFAULT)), "gap"], "float64"),
    **dict.fromkeys(["accuracy", "accuracy_sampling_low", "accuracy_sampling_high"], "float64"),
    **dict.fromkeys(["epsilon", "epsilon_rdp", "delta"], "float64"),
    "privacy_unit": "string",
    **dict.fromkeys(["trusted_server", "personalised", "validation"], "boolean"),
    "server_saw": "string",
    **dict.fromkeys(
        ["communication_bytes", "bytes_down", "bytes_up", "rounds", "passes", *TEXT_COUNTS], "float64"
    ),
    **dict.fromkeys(["seeds", "params", "curve", "helpers"], "object"),
    **dict.fromkeys(["dataset_version", "dataset_sha256"], "string"),
    **dict.fromkeys(["classes", "scorer_version"], "int64"),
    "command": "string",
}


def load_results(path: str | os.PathLike[str] | Result | Iterable[Result] | None = None) -> "pd.DataFrame":
    """One row for each result in a leaderboard folder, a JSON file or a list. By default, the published ones.

    Each test set adds `TEST_accuracy` and `TEST_macro_f1`, with the ends of their intervals in
    `..._seeds_low`, `..._seeds_high`, `..._sampling_low` and `..._sampling_high`. One with sites adds
    `TEST_sites_mean` and `TEST_sites_p10`. `accuracy` is the mean over the task's test sets, which entries rank by.
    """
    import pandas as pd

    rows = [_row(result) for result in _results(path)]
    scores = {column: "float64" for row in rows for column in row if column not in _COLUMNS}
    return pd.DataFrame(rows, columns=[*_COLUMNS, *scores]).astype(_COLUMNS | scores)


def load_site_scores(
    path: str | os.PathLike[str] | Result | Iterable[Result] | None = None,
) -> "pd.DataFrame":
    """One row for each site of each test set, in the results that `load_results` would give."""
    import pandas as pd

    rows = [
        (result.name, result.dataset.config, test, *site)
        for result in _results(path)
        for test, scores in result.scores.items()
        if (sites := scores.sites)
        for site in zip(sites.names, sites.sizes, sites.accuracy, strict=True)
    ]
    return pd.DataFrame(rows, columns=["name", "config", "test", "site", "records", "accuracy"])


def _results(path: str | os.PathLike[str] | Result | Iterable[Result] | None) -> list[Result]:
    if path is None:
        return published_entries()
    if isinstance(path, Result):
        return [path]
    if not isinstance(path, str | os.PathLike):
        return list(path)
    if not Path(path).exists():
        raise BenchError(f"There is no leaderboard folder or result file at {path}.")
    return Board(path).entries() if Path(path).is_dir() else read_results(Path(path))


def _row(result: Result) -> dict[str, Any]:
    row = {column: getattr(result, column, None) for column in _COLUMNS}
    data = result.dataset
    row.update(config=data.config, dataset_version=data.version, dataset_sha256=data.sha256)
    row.update(curve=msgspec.to_builtins(result.curve), classes=len(result.first_test.recall))
    row["accuracy"] = result.accuracy.mean
    row["accuracy_sampling_low"], row["accuracy_sampling_high"] = result.accuracy.sampling_ci95
    row["helpers"] = list(result.source.helpers if result.source else ())
    if privacy := result.privacy:
        row.update(epsilon=privacy.epsilon, epsilon_rdp=privacy.epsilon_rdp, delta=privacy.delta)
        row.update(privacy_unit=privacy.unit, trusted_server=privacy.trusted_server)
    for test, scores in result.scores.items():
        for metric in ("accuracy", "macro_f1"):
            column, estimate = f"{test}_{metric}", getattr(scores, metric)
            row[column] = estimate.mean
            for kind, interval in (("seeds", estimate.ci95), ("sampling", estimate.sampling_ci95)):
                row[f"{column}_{kind}_low"], row[f"{column}_{kind}_high"] = interval or (None, None)
        if scores.sites:
            row[f"{test}_sites_mean"], row[f"{test}_sites_p10"] = scores.sites.mean, scores.sites.p10
    for test, spread in (result.draws or {}).items():
        row[f"{test}_draws_mean"] = spread.mean
        row[f"{test}_draws_low"], row[f"{test}_draws_high"] = spread.ci95 or (None, None)
    row |= {f"{test}_random_labels": value for test, value in (result.random_labels or {}).items()}
    for name, value in result.diagnostics.items():
        row[name if name in TEXT_COUNTS else f"outside_guarantee_{name}"] = value
    return row

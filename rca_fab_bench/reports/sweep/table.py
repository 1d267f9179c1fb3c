"""A sweep as a tidy table, a row a cell, and as a summary with the draws of the data averaged."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from rca_fab_bench.harness.sweep.grid import Cell
from rca_fab_bench.reports import wording
from rca_fab_bench.reports.text_table import text_table
from rca_fab_bench.results.frame import load_results
from rca_fab_bench.results.intervals import t_interval
from rca_fab_bench.results.model import Result
from rca_fab_bench.tasks.config import About
from rca_fab_bench.tasks.registry import find_config, tests_of

MOST_SUMMARY_ROWS = 60

_TARGET = "target_epsilon"
_PARAM = "param_"
_NAMES = {"alpha": "α", "clients": "fabs", "featurizer": "features", _TARGET: "target ε"}


@dataclass(frozen=True)
class Average:
    """One setting of the axes, with its cells' rows: one for each draw of the data."""

    setting: dict[str, Any]
    rows: list[dict[str, Any]]

    def mean(self, column: str) -> float | None:
        values = [row[column] for row in self.rows if row.get(column) is not None]
        return statistics.fmean(values) if values else None

    @property
    def mark(self) -> str:
        return " †" if any(row["personalised"] and row["epsilon"] is not None for row in self.rows) else ""

    def accuracy(self, test: str) -> float:
        return statistics.fmean(row[f"{test}_accuracy"] for row in self.rows)

    def interval(self, test: str) -> tuple[float, float] | None:
        """The accuracy's 95% interval: the t-intervals over draws and over seeds, added in quadrature.

        All draws use the same seeds, and so the same privacy noise, which their spread alone would leave out.
        """
        mean, over_draws = self.accuracy(test), t_interval([row[f"{test}_accuracy"] for row in self.rows])
        ends = [over_draws[1] if over_draws else None, self.mean(f"{test}_accuracy_seeds_high")]
        if ends == [None, None]:
            return None
        half = math.hypot(*(end - mean for end in ends if end is not None))
        return max(0.0, mean - half), min(1.0, mean + half)


def table(results: Mapping[Cell, Result]) -> pd.DataFrame:
    """The axes, then the columns of `load_results`. A parameter is missing where a method does not take it."""
    axes = pd.DataFrame([{"method": cell.label, **find_config(cell.config).axes} for cell in results])
    for name in dict.fromkeys(name for cell in results for name in cell.params):
        values = [_plain(cell.params.get(name)) for cell in results]
        axes[_TARGET if name == "epsilon" else _PARAM + name] = values
    scores = load_results(results.values()).drop(columns=["name", "method", "params"])
    scored = {f"{test}_accuracy" for result in results.values() for test in result.scores}
    scores = scores.drop(
        columns=[each for each in scores if each.endswith("_accuracy") and each not in scored]
    )
    scores["seeds"] = [cell.seeds for cell in results]
    counts = dict.fromkeys(["communication_bytes", "rounds"], "int64")
    return pd.concat([axes, scores.astype(counts)], axis=1)


def tests_in(frame: pd.DataFrame) -> Mapping[str, About]:
    """The sets that a sweep's cells were scored on."""
    known = tests_of(frame["config"].iloc[0])
    suffix = "_accuracy_sampling_low"
    return {
        name: known.get(name, About(name))
        for name in (c.removesuffix(suffix) for c in frame if c.endswith(suffix))
    }


def records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """The rows as plain values, with None for a missing one."""
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def points(frame: pd.DataFrame) -> list[Average]:
    """The rows by their setting, which names the method and the axes that vary."""
    data = ["alpha", "clients"] if frame["alpha"].notna().all() else ["config"]
    axes = [*data, "featurizer", *(c for c in frame if c == _TARGET or c.startswith(_PARAM))]
    # A parameter that some methods lack varies only if it does within one of them.
    varying = [axis for axis in axes if frame.groupby("method")[axis].nunique(dropna=False).max() > 1]
    found: dict[tuple[Any, ...], Average] = {}
    for row in records(frame):
        setting = {axis: row[axis] for axis in ["method", *varying]}
        found.setdefault(tuple(setting.values()), Average(setting, [])).rows.append(row)
    return list(found.values())


def summary(frame: pd.DataFrame) -> str:
    """The accuracy at each setting, as text."""
    found = points(frame)
    shown = found[:MOST_SUMMARY_ROWS]
    private = frame["epsilon"].notna().any()
    tests = tests_in(frame)
    header = [*map(axis_name, found[0].setting), *(about.title for about in tests.values())]
    rows = [[*header, *(["Random labels", "ε reached"] if private else [])]]
    for point in shown:
        row = [value_text(value) for value in point.setting.values()]
        for test in tests:
            ends = point.interval(test)
            row.append(wording.percent(point.accuracy(test)) + (f" {wording.interval(ends)}" if ends else ""))
        if private:
            row += [wording.percent(point.mean(f"{next(iter(tests))}_random_labels")), _guarantee(point)]
        rows.append(row)
    more = [f"… and {len(found) - len(shown):,} more settings"] if len(found) > len(shown) else []
    notes = [f"Accuracy in %, {uncertainty(found)}."]
    if any(point.mark for point in shown):
        notes.append(f"† {wording.PERSONALISED}.")
    if not frame["validation"].any():
        notes.append("These are test scores. To choose settings, sweep with --validation.")
    return "\n".join([text_table(rows, "<>"), *more, "", *notes])


def uncertainty(found: list[Average]) -> str:
    draws, seeds = max(len(point.rows) for point in found), found[0].rows[0]["seeds"]
    counts = {"draws of the data": draws, "seeds": seeds}
    sources = " and ".join(f"{count:,} {name}" for name, count in counts.items() if count > 1)
    return f"with 95% intervals over {sources}" if sources else "from one seed"


def axis_name(axis: str) -> str:
    return _NAMES.get(axis, axis.removeprefix(_PARAM))


def value_text(value: Any) -> str:
    if value is None:
        return wording.MISSING
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def _guarantee(point: Average) -> str:
    """The weakest of the draws' guarantees, with its unit."""
    if any(row["epsilon"] is None for row in point.rows):
        return wording.MISSING
    unit = "record" if any(row["privacy_unit"] == "record" for row in point.rows) else "client"
    return f"{wording.epsilon(max(row['epsilon'] for row in point.rows))} per {unit}{point.mark}"


def _plain(value: Any) -> Any:
    return value if isinstance(value, int | float | str | None) else repr(value)

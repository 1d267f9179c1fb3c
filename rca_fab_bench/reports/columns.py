"""The columns of a leaderboard table, shared by the terminal and the page."""

import statistics
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from rca_fab_bench.reports import wording
from rca_fab_bench.results.model import Result
from rca_fab_bench.results.overall import Overall


class Column(NamedTuple):
    """A column's key, heading, sortable value and format, and a heading for the terminal if that is shorter."""

    key: str
    heading: str
    value: Callable[[Result], Any]
    format: Callable[[Any], str] = wording.percent
    short: str = ""

    def text(self, result: Result) -> str:
        value = self.value(result)
        return wording.MISSING if value is None else self.format(value)


def columns(entry: Result) -> list[Column]:
    """The columns after rank and name, for entries like this. Self-reported ones have none for privacy or bytes."""
    found = [Column("accuracy", "Mean accuracy", lambda result: result.accuracy.mean, short="Mean")]
    if isinstance(entry, Overall):
        found += [Column("task", task, partial(_task_accuracy, task)) for task in entry.entries]
    else:
        found += [
            Column("test", about.title, partial(_accuracy, test), short=about.short)
            for test, about in entry.tests.items()
        ]
        if entry.gap is not None:
            found.append(Column("gap", "Gap", lambda result: result.gap))
    found.append(Column("f1", "Macro-F1", _macro_f1, short="F1"))
    if entry.first_test.sites and not isinstance(entry, Overall):
        found += [
            Column("sites", "Mean over sites", partial(_over_sites, "mean"), short="Sites"),
            Column("p10", "10th percentile", partial(_over_sites, "p10"), short="P10"),
        ]
    if entry.track != "self-reported":
        found.append(Column("bytes", "Bytes", lambda result: result.communication_bytes, wording.byte_count))
    if not entry.privacy:
        return found
    heading = f"{entry.privacy.unit.title()}-level ε"
    return [
        Column("epsilon", heading, lambda result: result.privacy and result.privacy.epsilon, wording.epsilon),
        Column("server", "Server", lambda result: result.privacy and wording.trust(result.privacy), str),
        Column("random", "Random labels", _random_labels, short="Random"),
        *found,
    ]


def _task_accuracy(task: str, result: Any) -> float:
    return result.entries[task].accuracy.mean


def _macro_f1(result: Result) -> float:
    return statistics.fmean(result.scores[test].macro_f1.mean for test in result.tests)


def _over_sites(summary: str, result: Result) -> float | None:
    return getattr(result.first_test.sites, summary, None)


def _random_labels(result: Result) -> float | None:
    known = [value for test, value in (result.random_labels or {}).items() if test in result.tests]
    return statistics.fmean(known) if known else None


def _accuracy(test: str, result: Result) -> float:
    return result.scores[test].accuracy.mean

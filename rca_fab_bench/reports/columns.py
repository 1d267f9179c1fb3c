"""The columns of a leaderboard table, shared by the terminal and the page."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from rca_fab_bench.reports import wording
from rca_fab_bench.results.model import Result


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
    (first, about), *others = entry.tests.items()
    found = [
        Column("accuracy", about.title, lambda result: result.ranked.accuracy.mean, short=about.short),
        *(Column("other", each.short or each.title, partial(_accuracy, test)) for test, each in others),
        *([Column("gap", "Gap", lambda result: result.gap)] if others else []),
        Column("f1", "Macro-F1", lambda result: result.ranked.macro_f1.mean, short="F1"),
    ]
    if entry.track != "self-reported":
        found.append(Column("bytes", "Bytes", lambda result: result.communication_bytes, wording.byte_count))
    if not entry.privacy:
        return found
    heading = f"{entry.privacy.unit.title()}-level ε"
    return [
        Column("epsilon", heading, lambda result: result.privacy and result.privacy.epsilon, wording.epsilon),
        Column("server", "Server", lambda result: result.privacy and wording.trust(result.privacy), str),
        Column("random", "Random labels", lambda each: (each.random_labels or {}).get(first), short="Random"),
        *found,
    ]


def _accuracy(test: str, result: Result) -> float:
    return result.scores[test].accuracy.mean

"""The columns of a leaderboard table, shared by the terminal and the page."""

from collections.abc import Callable
from typing import Any, NamedTuple

from rca_fab_bench.reports import wording
from rca_fab_bench.results.model import DISJOINT, IN_DISTRIBUTION, Result
from rca_fab_bench.results.ranking import Ranking, Standing, groups_of


class Column(NamedTuple):
    """A column's key, heading, sortable value and format."""

    key: str
    heading: str
    value: Callable[[Result], Any]
    format: Callable[[Any], str] = wording.percent

    def text(self, result: Result) -> str:
        value = self.value(result)
        return wording.MISSING if value is None else self.format(value)


_SCORES = [
    Column("accuracy", "In-distribution", lambda result: result.scores[IN_DISTRIBUTION].accuracy.mean),
    Column("disjoint", "Disjoint", lambda result: result.scores[DISJOINT].accuracy.mean),
    Column("gap", "Gap", lambda result: result.gap),
    Column("f1", "Macro-F1", lambda result: result.scores[IN_DISTRIBUTION].macro_f1.mean),
]
_BYTES = Column("bytes", "Bytes", lambda result: result.communication_bytes, wording.byte_count)


def columns(track: str) -> list[Column]:
    """The columns after rank and name. Self-reported entries have none for privacy or bytes."""
    if track == "self-reported":
        return _SCORES
    if not track.endswith("-dp"):
        return [*_SCORES, _BYTES]
    heading = f"{track.removesuffix('-dp').title()}-level ε"
    return [
        Column("epsilon", heading, lambda result: result.privacy and result.privacy.epsilon, wording.epsilon),
        Column("server", "Server", lambda result: result.privacy and wording.trust(result.privacy), str),
        Column("random", "Random labels", lambda result: (result.random_labels or {}).get(IN_DISTRIBUTION)),
        *_SCORES,
        _BYTES,
    ]


def listed_here(ranking: Ranking) -> list[Standing]:
    """The standings that an overview shows: each private entry once, under the tightest budget it meets."""
    return [standing for standing in ranking.standings if groups_of(standing.result)[0] == ranking.group]


def listed_elsewhere(ranking: Ranking) -> str:
    """A note on the entries that `listed_here` leaves out, which explains any gaps in the ranks."""
    left_out = len(ranking.standings) - len(listed_here(ranking))
    return f"ranked with {left_out} more from tighter budgets" if left_out else ""

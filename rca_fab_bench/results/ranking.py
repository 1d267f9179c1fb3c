"""Ranks by the mean accuracy of a task's test sets, only ever among entries that can be compared."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from rca_fab_bench.errors import BenchError
from rca_fab_bench.results.intervals import difference_interval
from rca_fab_bench.results.model import FEATURES, TRACKS, DatasetId, Features, Result, Track
from rca_fab_bench.results.overall import OVERALL, overall
from rca_fab_bench.results.stored import check_complete
from rca_fab_bench.tasks.registry import DEFAULT

# Limits on the exact epsilon. 3.56 is the smallest value that the paper reports.
BUDGETS = (1.0, 3.56, 8.0, math.inf)


class Group(NamedTuple):
    """What entries must share to be ranked together. `delta` and `budget` are None outside the DP tracks."""

    dataset: DatasetId
    scorer_version: int
    tests: tuple[str, ...]
    track: Track
    features: Features
    delta: float | None
    budget: float | None


class Standing(NamedTuple):
    """An entry's place. `near_leader` marks one that a paired comparison cannot tell from the first.

    An overview lists a private entry only once: `listed` is true under the tightest budget that it meets.
    """

    result: Result
    rank: int
    near_leader: bool
    listed: bool


class Ranking(NamedTuple):
    """A group's entries, best first. Equal accuracies share a rank."""

    group: Group
    standings: list[Standing]

    @property
    def listed(self) -> list[Standing]:
        return [standing for standing in self.standings if standing.listed]


def groups_of(result: Result) -> list[Group]:
    """The group that a result competes in or, under DP, one for each budget it meets, tightest first."""
    shared = result.dataset, result.scorer_version, tuple(result.tests), result.track, result.features
    if result.privacy is None:
        return [Group(*shared, None, None)]
    return [
        Group(*shared, result.privacy.delta, budget) for budget in BUDGETS if result.privacy.epsilon <= budget
    ]


def rankings(entries: Iterable[Result]) -> list[Ranking]:
    """Every group's ranking, in the order in which a leaderboard shows them."""
    members = defaultdict(list)
    for entry in entries:
        for group in groups_of(check_complete(entry)):
            members[group].append(entry)
    return [
        Ranking(group, _standings(members[group], group)) for group in sorted(members, key=_display_order)
    ]


def all_rankings(entries: Iterable[Result]) -> list[Ranking]:
    """`rankings`, led by those of the overall table. Their standings hold `Overall` results."""
    entries = list(entries)
    return rankings([*overall(entries), *entries])


def rank_among(result: Result, others: Iterable[Result]) -> list[Ranking]:
    """The rankings that `result` would stand in, tightest budget first. It replaces an entry of its name."""
    groups = groups_of(result)
    rivals = [other for other in others if other.name != result.name and groups_of(other)[-1] == groups[-1]]
    return [ranking for ranking in rankings([result, *rivals]) if ranking.group in groups]


def paired_interval(first: Result, second: Result) -> tuple[float, float]:
    """The 95% interval for the first's mean accuracy minus the second's, paired by group."""
    pairs = [(first.scores[test], second.scores[test]) for test in first.tests]
    if any(one.group_sizes != other.group_sizes for one, other in pairs):
        raise BenchError("Scores on different test sets cannot be paired.")
    return difference_interval(*((a.group_sizes, a.correct_per_run - b.correct_per_run) for a, b in pairs))


def _accuracy(result: Result) -> float:
    # Equal counts of correct records must tie, whatever order their mean was summed in.
    return round(result.accuracy.mean, 12)


def _standings(entries: list[Result], group: Group) -> list[Standing]:
    entries = sorted(entries, key=lambda entry: (-_accuracy(entry), entry.name))
    ranks: dict[float, int] = {}
    standings = []
    for place, entry in enumerate(entries, 1):
        rank = ranks.setdefault(_accuracy(entry), place)
        near = place > 1 and (rank == 1 or paired_interval(entries[0], entry)[0] <= 0)
        standings.append(Standing(entry, rank, near, groups_of(entry)[0] == group))
    return standings


def _display_order(group: Group) -> tuple:
    data = group.dataset
    return (
        (data.config != OVERALL, data.config != DEFAULT),
        (data.config, data.version, data.sha256, group.scorer_version, group.tests),
        (TRACKS.index(group.track), FEATURES.index(group.features), group.delta or 0, group.budget or 0),
    )

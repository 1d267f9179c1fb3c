"""A task's entries as the leaderboard's page lists them, with what its script needs to rank any view of them."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from rca_fab_bench.reports import wording
from rca_fab_bench.reports.columns import Column, columns
from rca_fab_bench.results.intervals import difference_interval
from rca_fab_bench.results.model import Result
from rca_fab_bench.results.overall import OVERALL, Overall
from rca_fab_bench.results.ranking import BUDGETS, Group, Ranking, all_rankings, groups_of
from rca_fab_bench.tasks.registry import SUITE

HEADLINE_BUDGET = BUDGETS[-2]


class Row(NamedTuple):
    """An entry, its position in the page's data, and its ranks among its like."""

    key: int
    entry: Result
    ranks: list[str]

    @property
    def budgets(self) -> list[str]:
        return [f"{group.budget:g}" for group in groups_of(self.entry) if group.budget]

    @property
    def apart(self) -> str:
        """Why it is ranked apart from the others, if it is."""
        if self.entry.track == "self-reported":
            return "Self-reported: nothing about their training is checked"
        if self.entry.privacy and self.entry.privacy.delta != wording.BENCHMARK_DELTA:
            return f"Private at another δ, {self.entry.privacy.delta:g}"
        return ""


class TaskView:
    """The entries on one revision of a task's data, best first. `name` stands for it in the page's address."""

    def __init__(self, name: str, rankings: list[Ranking], first_key: int) -> None:
        self.name, self.rankings, self.group = name, rankings, rankings[0].group
        members = [standing.result for ranking in rankings for standing in ranking.listed]
        members.sort(key=lambda entry: (-sort_value(entry.accuracy.mean), entry.name))
        self.rows = [Row(key, entry, []) for key, entry in enumerate(members, first_key)]
        self.row_of = {row.entry.name: row for row in self.rows}
        for group, standings in rankings:
            among = f"{wording.TRACK_NAMES[group.track]} · {wording.group_title(group)}"
            for each in standings:
                self.row_of[each.result.name].ranks.append(f"{each.rank} of {len(standings)} in {among}")
        self.sections = {
            apart: [row for row in self.rows if row.apart == apart]
            for apart in sorted({row.apart for row in self.rows})
        }
        self.columns = _columns(members)
        self.near = {name: self._near(name, tests) for name, tests in self._paired_tests().items()}

    def leaders(self) -> dict[str, list[Ranking]]:
        """Each track's rankings, one for each kind of features. A private track's are those of one budget."""

        def distance(group: Group) -> tuple:
            unusual = group.delta not in (None, wording.BENCHMARK_DELTA)
            return unusual, group.delta or 0, group.budget != HEADLINE_BUDGET, -(group.budget or 0)

        found = {}
        for track, grouped in itertools.groupby(self.rankings, lambda ranking: ranking.group.track):
            in_track = list(grouped)
            closest = min(distance(ranking.group) for ranking in in_track)
            found[str(track)] = [ranking for ranking in in_track if distance(ranking.group) == closest]
        return found

    def _paired_tests(self) -> dict[str, list[str]]:
        """The test sets behind each column of accuracies."""
        entry = self.rows[0].entry
        parts = [[test] for test in entry.tests]
        if isinstance(entry, Overall):
            parts = [[f"{task} {test}" for test in part.tests] for task, part in entry.entries.items()]
        names = [name for name, column in self.columns.items() if column.key in ("test", "task")]
        return {"accuracy": list(entry.tests), **dict(zip(names, parts, strict=True))}

    def _near(self, column: str, tests: list[str]) -> dict[int, list[int]]:
        """For each entry that leads a column under some filters, the rivals that it does not beat clearly."""
        value = self.columns[column].value
        scores = {row.key: [row.entry.scores[test] for test in tests] for row in self.rows}
        correct = {key: [each.correct_per_run for each in found] for key, found in scores.items()}
        leaders: dict[tuple, int] = {}
        near = defaultdict(list)
        for row in sorted(self.rows, key=lambda row: -sort_value(value(row.entry))):
            choices = ["", row.entry.track], ["", row.entry.features], ["", *row.budgets]
            ahead = {leaders.setdefault(view, row.key) for view in itertools.product([row.apart], *choices)}
            for leader in sorted(ahead - {row.key}):
                paired = zip(scores[leader], correct[leader], correct[row.key], strict=True)
                if difference_interval(*((each.group_sizes, a - b) for each, a, b in paired))[0] <= 0:
                    near[leader].append(row.key)
        return near


def task_views(entries: Iterable[Result]) -> list[TaskView]:
    """The overall table first, then the tasks that it averages, then the rest."""
    by_data = [list(found) for _, found in itertools.groupby(all_rankings(entries), lambda r: r.group[:3])]
    leading = {config: place for place, config in enumerate((OVERALL, *SUITE))}
    by_data.sort(key=lambda found: leading.get(found[0].group.dataset.config, len(leading)))
    configs = [found[0].group.dataset.config for found in by_data]
    views: list[TaskView] = []
    for config, found in zip(configs, by_data, strict=True):
        name = config if configs.count(config) == 1 else wording.data_title(found[0].group)
        views.append(TaskView(name, found, sum(len(view.rows) for view in views)))
    return views


def shown_epsilon(entry: Result) -> float | None:
    """ε as a table shows it, so that 0.99999 does not beat 1."""
    return float(wording.epsilon(entry.privacy.epsilon)) if entry.privacy else None


_EPSILON = Column("epsilon", "Privacy ε", shown_epsilon, wording.epsilon)


def sort_value(number: float) -> float:
    """Equal counts of correct records must tie, whatever order their mean was summed in."""
    return round(number, 12)


def _columns(entries: list[Result]) -> dict[str, Column]:
    """Every column that some entry has, by its name in the page's address. Scores come before costs."""
    found = {}
    for column in itertools.chain.from_iterable(map(columns, entries)):
        several = column.key in ("test", "task")
        name = re.sub(r"\W+", "-", f"{column.key} {column.heading}".lower()) if several else column.key
        found[name] = _EPSILON if name == "epsilon" else column
    found.pop("server", None)
    last = ("random", "epsilon", "bytes")
    return {name: found[name] for name in [*(n for n in found if n not in last), *last] if name in found}

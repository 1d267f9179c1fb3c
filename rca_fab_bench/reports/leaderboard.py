"""The leaderboard as one self-contained page."""

import re
import statistics
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from markupsafe import Markup

from rca_fab_bench.reports import wording
from rca_fab_bench.reports.charts import MARKERS, Axis, Point, Series, chart, percent_axis
from rca_fab_bench.reports.page import render
from rca_fab_bench.reports.views import Row, TaskView, shown_epsilon, sort_value, task_views
from rca_fab_bench.results.model import TRACKS, Result
from rca_fab_bench.results.overall import Overall
from rca_fab_bench.results.ranking import BUDGETS
from rca_fab_bench.tasks.registry import can_redraw

# What the page links to, by its path from the folder above the board's.
DOCS = {
    "docs/dataset.md": "The tasks",
    "docs/methods.md": "The methods",
    "docs/features.md": "Features",
    "docs/privacy.md": "Privacy",
    "docs/scoring.md": "Scoring",
    "docs/submitting.md": "Submitting",
}


def leaderboard_page(entries: Iterable[Result], *, beside_docs: bool = False) -> str:
    """The HTML of index.html. The same entries always give the same bytes. `beside_docs` makes links of `DOCS`."""
    views = task_views(entries)
    return render(
        "leaderboard.html",
        views=views,
        entries=[row.entry for view in views for row in view.rows],
        details=[_details(row, views) for view in views for row in view.rows],
        alpha=_alpha,
        charts=_charts,
        sort_value=sort_value,
        docs=DOCS,
        beside_docs=beside_docs,
        budgets=BUDGETS,
        tracks=TRACKS,
        markers=MARKERS,
    )


def _alpha(config: str) -> str:
    found = can_redraw(config) and re.match(r"alpha([\d.]+(e[-+]?\d+)?)", config)
    return found[1] if found else ""


def _parts(entry: Result) -> list[Result]:
    return list(entry.entries.values()) if isinstance(entry, Overall) else [entry]


def _accuracy_on(position: int, entry: Result) -> float:
    """The accuracy on a task's first or later test set. For an overall entry, its mean over the tasks."""
    return statistics.fmean(part.scores[list(part.tests)[position]].accuracy.mean for part in _parts(entry))


def _charts(view: TaskView) -> Iterator[tuple[str, Markup]]:
    """Each plot that has points, after what its x axis shows."""

    def series(
        x: Callable[[Result], float | None], y: Callable[[Result], float] | None = None
    ) -> list[Series]:
        points: dict[str, list[Point]] = {track: [] for track in TRACKS}
        for key, entry, _ in view.rows:
            if (position := x(entry)) is not None:
                height, bar = (y(entry), None) if y else (entry.accuracy.mean, entry.accuracy.sampling_ci95)
                points[entry.track].append(Point(position, height, entry.name, bar, str(key)))
        return [Series(wording.TRACK_NAMES[track], points[track], n) for n, track in enumerate(TRACKS)]

    entries = [row.entry for row in view.rows]
    accuracy = percent_axis("Mean accuracy")
    classes = [max(len(part.first_test.recall), 1) for part in _parts(entries[0])]
    chance = [("chance", statistics.fmean(1 / count for count in classes))]
    if any(entry.privacy for entry in entries):
        x = Axis("ε (smaller is more private)", log=True)
        points = series(shown_epsilon)
        note = "Each track's frontier, listed here, has the most accurate entry for any limit on ε."
        yield "epsilon", chart("Accuracy against privacy", x, accuracy, points, rules=chance, note=note)
    if any(entry.communication_bytes for entry in entries):
        x = Axis("Bytes sent", wording.byte_count, log=True)
        points = series(lambda entry: entry.communication_bytes)
        note = "The frontier, listed here, has the most accurate entry for any limit on bytes, of those that send any."
        yield "bytes", chart("Accuracy against communication", x, accuracy, points, rules=chance, note=note)
    first, *others = (about.title for about in _parts(entries[0])[0].tests.values())
    for position, other in enumerate(others, 1):
        x, y = percent_axis(f"{first} accuracy"), percent_axis(f"{other} accuracy")
        points = series(partial(_accuracy_on, 0), partial(_accuracy_on, position))
        note = "The frontier, listed here, has those that no entry beats on both. The dashed line marks equal scores."
        yield "tests", chart(f"{first} against {other.lower()}", x, y, points, diagonal=True, note=note)


def _details(row: Row, views: list[TaskView]) -> dict[str, Any]:
    """What the script shows of an entry."""
    entry, parts = row.entry, _parts(row.entry)
    tests = [about.title for about in parts[0].tests.values()]
    scores = ", ".join(f"{title} {_accuracy_on(n, entry):.1%}" for n, title in enumerate(tests))
    privacy = entry.privacy and f"ε = {wording.epsilon(entry.privacy.epsilon)}"
    size = entry.communication_bytes and wording.byte_count(entry.communication_bytes)
    shown = {
        "name": entry.name,
        "brief": {
            "epsilon": f"{entry.accuracy.mean:.1%} at {privacy}" if privacy else "",
            "bytes": f"{entry.accuracy.mean:.1%} for {size}" if size else "",
            "tests": scores,
        },
        "facts": [("Rank", "\n".join(row.ranks)), *wording.facts(entry)],
        "command": "\n".join(dict.fromkeys(part.command for part in parts)),
        "files": entry.source.files if entry.source else {},
        "versions": ", ".join(f"{name} {version}" for name, version in entry.versions.items()),
    }
    if isinstance(entry, Overall):
        rows = [
            [part.dataset.config, wording.percent(part.accuracy.mean)]
            + [wording.percent(part.scores[test].accuracy.mean) for test in part.tests]
            for part in parts
        ]
        names = [next(view.name for view in views if view.group.dataset == part.dataset) for part in parts]
        return shown | {"scores": [["Accuracy, %", "Mean", *tests], *rows], "tasks": names}
    return shown | {
        "scores": wording.score_rows(entry),
        "curve": wording.curve_rows(entry),
        "tests": [
            {
                "title": wording.test_title(entry, test),
                "labels": list(each.recall),
                "confusion": each.confusion,
                "recall": [wording.percent(value) for value in each.recall.values()],
                "sites": each.sites
                and [each.sites.names, each.sites.sizes, list(map(wording.percent, each.sites.accuracy))],
            }
            for test, each in entry.scores.items()
        ],
    }

"""The leaderboard as one self-contained page."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from markupsafe import Markup

from rca_fab_bench.reports import wording
from rca_fab_bench.reports.charts import MARKERS, Axis, Point, Series, chart, percent_axis
from rca_fab_bench.reports.columns import columns
from rca_fab_bench.reports.page import render
from rca_fab_bench.results.model import TRACKS, Result
from rca_fab_bench.results.ranking import BUDGETS, rankings


def leaderboard_page(entries: Iterable[Result]) -> str:
    """The HTML of index.html. The same entries always give the same bytes."""
    entries = list(entries)
    # Each entry's position in the page's data, by `id`: a result holds lists, so it cannot be a key itself.
    keys = {id(entry): str(index) for index, entry in enumerate(entries)}
    return render(
        "leaderboard.html",
        entries=entries,
        datasets=[
            list(found) for _, found in itertools.groupby(rankings(entries), lambda each: each.group[:3])
        ],
        details=list(map(_details, entries)),
        key=lambda entry: keys[id(entry)],
        charts=_charts,
        columns=columns,
        budgets=BUDGETS,
        tracks=TRACKS,
        markers=MARKERS,
    )


def _charts(entries: list[Result], key: Callable[[Result], str]) -> Iterator[Markup]:
    (first, about), *others = entries[0].tests.items()

    def series(x: Callable[[Result], float | None], test: str = first, bars: bool = False) -> list[Series]:
        points: dict[str, list[Point]] = {track: [] for track in TRACKS}
        for entry in entries:
            if (position := x(entry)) is not None:
                score = entry.scores[test].accuracy
                interval = score.sampling_ci95 if bars else None
                points[entry.track].append(Point(position, score.mean, _tooltip(entry), interval, key(entry)))
        return [Series(wording.TRACK_NAMES[track], points[track], n) for n, track in enumerate(TRACKS)]

    accuracy = percent_axis(f"{about.title} accuracy")
    chance = [("chance", 1 / max(len(entries[0].first_test.recall), 1))]
    yield chart(
        "Accuracy against privacy",
        Axis("Exact ε (smaller is more private)", log=True),
        accuracy,
        series(lambda entry: entry.privacy.epsilon if entry.privacy else None, bars=True),
        rules=chance,
        note="Bars show test sampling. Record-level is the weaker guarantee.",
    )
    yield chart(
        "Accuracy against communication",
        Axis("Bytes sent", wording.byte_count, log=True),
        accuracy,
        series(lambda entry: entry.communication_bytes),
        rules=chance,
        note="Entries that send nothing are left out.",
    )
    for test, (title, *_) in others:
        points, y = (
            series(lambda entry: entry.first_test.accuracy.mean, test),
            percent_axis(f"{title} accuracy"),
        )
        yield chart(f"{about.title} against {title.lower()}", accuracy, y, points, diagonal=True)


def _tooltip(entry: Result) -> str:
    lines = [entry.name, wording.FEATURE_NAMES[entry.features]]
    lines += [f"{about.title} {entry.scores[test].accuracy.mean:.1%}" for test, about in entry.tests.items()]
    if entry.privacy:
        lines.append(f"{entry.privacy.unit}-level ε = {wording.epsilon(entry.privacy.epsilon)}")
    return "\n".join(lines)


def _details(entry: Result) -> dict[str, Any]:
    """What the script shows when an entry is selected."""
    return {
        "name": entry.name,
        "facts": wording.facts(entry),
        "scores": wording.score_rows(entry),
        "curve": wording.curve_rows(entry),
        "matrices": [
            {
                "title": wording.test_title(entry, test),
                "labels": list(scores.recall),
                "confusion": scores.confusion,
                "recall": [wording.percent(value) for value in scores.recall.values()],
            }
            for test, scores in entry.scores.items()
        ],
        "command": entry.command,
        "files": entry.source.files if entry.source else {},
        "versions": ", ".join(f"{name} {version}" for name, version in entry.versions.items()),
    }

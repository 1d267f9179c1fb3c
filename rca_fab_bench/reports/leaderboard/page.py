"""The leaderboard as one self-contained page."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import quote

from markupsafe import Markup

from rca_fab_bench.reports import wording
from rca_fab_bench.reports.charts import MARKERS, Axis, Point, Series, chart, percent_axis
from rca_fab_bench.reports.columns import Column, columns, listed_elsewhere, listed_here
from rca_fab_bench.reports.page import render
from rca_fab_bench.results.model import DISJOINT, FEATURES, IN_DISTRIBUTION, TRACKS, Estimate, Result
from rca_fab_bench.results.ranking import BUDGETS, Ranking, rankings

# Each entry's position in the page's data, by `id`: a result holds lists, so it cannot be a key itself.
Keys = dict[int, str]


def leaderboard_page(entries: Iterable[Result]) -> str:
    """The HTML of index.html. The same entries always give the same bytes."""
    entries = list(entries)
    keys = {id(entry): str(index) for index, entry in enumerate(entries)}
    by_data = [list(found) for _, found in itertools.groupby(rankings(entries), lambda each: each.group[:2])]
    configs = Counter(found[0].group.dataset.config for found in by_data)
    datasets = [_dataset(found, keys, configs[found[0].group.dataset.config] > 1) for found in by_data]
    tracks, features = {entry.track for entry in entries}, {entry.features for entry in entries}
    options = {
        "config": [(dataset["label"], dataset["label"]) for dataset in datasets],
        "track": [(track, wording.TRACK_NAMES[track]) for track in TRACKS if track in tracks],
        "features": [(kind, wording.FEATURE_NAMES[kind]) for kind in FEATURES if kind in features],
        "epsilon": [
            (f"{limit:g}", "Private, any ε" if math.isinf(limit) else wording.budget(limit))
            for limit in BUDGETS
        ],
    }
    details = [_details(entry) for entry in entries]
    return render("leaderboard.html", datasets=datasets, options=options, details=details, markers=MARKERS)


def _dataset(found: list[Ranking], keys: Keys, ambiguous: bool) -> dict[str, Any]:
    first = found[0].group
    entries = [standing.result for ranking in found for standing in listed_here(ranking)]
    rows = {id(entry): {"key": keys[id(entry)], "cells": _cells(entry)} for entry in entries}
    tracks = [
        {
            "name": track,
            "style": TRACKS.index(track),
            "columns": columns(track),
            "groups": [_group(ranking, rows) for ranking in in_track],
        }
        for track, in_track in itertools.groupby(found, lambda ranking: ranking.group.track)
    ]
    title = wording.data_title(first)
    label = title if ambiguous else first.dataset.config
    return {"label": label, "title": title, "tracks": tracks, "charts": _charts(entries, keys)}


def _group(ranking: Ranking, rows: dict[int, dict[str, str]]) -> dict[str, Any]:
    group = ranking.group
    listed = {id(standing.result) for standing in listed_here(ranking)}
    return {
        "title": wording.group_title(group),
        "note": listed_elsewhere(ranking),
        "features": group.features,
        "budget": "" if group.budget is None else f"{group.budget:g}",
        "listed": bool(listed),
        "rows": [(each, rows[id(each.result)], id(each.result) in listed) for each in ranking.standings],
    }


def _cells(entry: Result) -> Markup:
    """An entry's cells after its rank. They are made once, though a private entry stands under several budgets."""
    name = Markup('<th scope="row" class="name"><button aria-haspopup="dialog">%s</button></th>') % entry.name
    return Markup().join([name, *(_cell(entry, column) for column in columns(entry.track))])


def _cell(entry: Result, column: Column) -> Markup:
    value, text = column.value(entry), column.text(entry)
    if column.key == "accuracy":
        text = _bar(entry.scores[IN_DISTRIBUTION].accuracy) + Markup("<span>%s</span>") % text
    sortable = Markup(' data-value="%s"') % f"{value:.9g}" if isinstance(value, int | float) else ""
    return Markup('<td class="%s" data-label="%s"%s>%s</td>') % (column.key, column.heading, sortable, text)


def _bar(estimate: Estimate) -> Markup:
    """The sampling interval with the seed interval on top, on a scale from 0 to 100%."""
    spans = (estimate.sampling_ci95, estimate.ci95 or (estimate.mean, estimate.mean))
    bars = "".join(
        f'<i style="left:{max(low, 0):.1%};right:{max(1 - high, 0):.1%}"></i>' for low, high in spans
    )
    title = f"test sampling {wording.interval(spans[0])}, training seeds {wording.interval(estimate.ci95)}"
    return Markup(f'<span class="bar" title="{title}">{bars}</span>')


def _charts(entries: list[Result], keys: Keys) -> list[Markup]:
    def series(x: Callable[[Result], float | None], test: str, bars: bool) -> list[Series]:
        points: dict[str, list[Point]] = {track: [] for track in TRACKS}
        for entry in entries:
            if (position := x(entry)) is not None:
                accuracy = entry.scores[test].accuracy
                interval = accuracy.sampling_ci95 if bars else None
                points[entry.track].append(
                    Point(position, accuracy.mean, _tooltip(entry), interval, keys[id(entry)])
                )
        return [
            Series(wording.TRACK_NAMES[track], points[track], style) for style, track in enumerate(TRACKS)
        ]

    accuracy = percent_axis("In-distribution accuracy")
    chance = [("chance", 1 / max(len(entries[0].scores[IN_DISTRIBUTION].recall), 1))]
    return [
        chart(
            "Accuracy against privacy",
            Axis("Exact ε (smaller is more private)", log=True),
            accuracy,
            series(lambda entry: entry.privacy.epsilon if entry.privacy else None, IN_DISTRIBUTION, True),
            rules=chance,
            note="Bars show test sampling. Record-level is the weaker guarantee.",
        ),
        chart(
            "Accuracy against communication",
            Axis("Bytes sent", wording.byte_count, log=True),
            accuracy,
            series(lambda entry: entry.communication_bytes, IN_DISTRIBUTION, False),
            rules=chance,
            note="Entries that send nothing are left out.",
        ),
        chart(
            "In-distribution against template-disjoint",
            accuracy,
            percent_axis("Template-disjoint accuracy"),
            series(lambda entry: entry.scores[IN_DISTRIBUTION].accuracy.mean, DISJOINT, False),
            diagonal=True,
        ),
    ]


def _tooltip(entry: Result) -> str:
    lines = [entry.name, wording.FEATURE_NAMES[entry.features]]
    lines += [f"{name} {entry.scores[test].accuracy.mean:.1%}" for test, name in wording.TEST_NAMES.items()]
    if entry.privacy:
        lines.append(f"{entry.privacy.unit}-level ε = {wording.epsilon(entry.privacy.epsilon)}")
    return "\n".join(lines)


def _details(entry: Result) -> dict[str, Any]:
    """What the script shows when an entry is selected."""
    source = entry.source
    return {
        "name": entry.name,
        "facts": wording.facts(entry),
        "scores": wording.score_rows(entry),
        "matrices": [
            {
                "title": wording.TEST_NAMES.get(test, test),
                "labels": list(scores.recall),
                "confusion": scores.confusion,
                "recall": [wording.percent(value) for value in scores.recall.values()],
            }
            for test, scores in entry.scores.items()
        ],
        "command": entry.command,
        # The leading "./" keeps the link on this site, whatever an entry's file says.
        "source": source
        and {"file": source.file, "href": f"./{quote(source.file)}", "sha256": source.sha256},
        "versions": ", ".join(f"{name} {version}" for name, version in entry.versions.items()),
    }

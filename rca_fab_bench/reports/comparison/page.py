"""A comparison as one self-contained page, without a script."""

from typing import NamedTuple

from markupsafe import Markup

from rca_fab_bench.harness.comparison.findings import Findings, MethodScores
from rca_fab_bench.reports import wording
from rca_fab_bench.reports.charts import Axis, Point, Series, chart
from rca_fab_bench.reports.comparison import explanation, tables, verdict
from rca_fab_bench.reports.page import render
from rca_fab_bench.results.resampling import Value

MOST_LABELS = 16
SITES_IN_VIEW = 10  # The rest unfold.


class Bar(NamedTuple):
    """A gain and its interval, in % of the chart's width."""

    style: int
    title: str
    middle: float
    start: float
    end: float


def comparison_page(findings: Findings, answers: list[str], notes: list[str]) -> str:
    labels = sorted(findings.data.labels, key=lambda label: -findings.data.labels[label])
    reach, bars = _gain_bars(findings)
    return render(
        "comparison.html",
        findings=findings,
        answers=answers,
        notes=notes,
        sentences=list(verdict.site_verdicts(findings).items()),
        in_view=SITES_IN_VIEW,
        reach=reach,
        bars=bars,
        tables=tables,
        explanation=explanation,
        privacy_charts=[_privacy_chart(findings, curve) for curve in findings.curves],
        labels=labels[:MOST_LABELS],
        other_labels=labels[MOST_LABELS:],
    )


def _gain_bars(findings: Findings) -> tuple[int, dict[str, list[Bar]]]:
    """How many points the chart reaches on each side of zero, and each site's gain without and with privacy."""
    kinds = {1: ("Joining", {site.name: site.federated_minus_alone for site in findings.sites})}
    if findings.quoted:
        kinds[2] = "With privacy", findings.quoted[0].minus_alone_by_site
    # The large sites set the scale. Among many small ones, some would stretch it by chance.
    shown = [gains.get(site.name) for _, gains in kinds.values() for site in findings.sites[:SITES_IN_VIEW]]
    means = [abs(gain.accuracy.mean) for gain in shown if gain]
    reach = min(100, 10 + 10 * round(10 * max(means, default=0)))

    def bar(style: int, name: str, gain: Value) -> Bar:
        places = (round(min(max(50 + 5000 * each / reach, 0), 100), 1) for each in (gain.mean, *gain.ci95))
        return Bar(style, "{}: {} points ({} to {})".format(name, *verdict.in_points(gain)), *places)

    return reach, {
        site.name: [
            bar(style, name, gain.accuracy)
            for style, (name, gains) in kinds.items()
            if (gain := gains.get(site.name))
        ]
        for site in findings.sites
    }


def _privacy_chart(findings: Findings, curve: list[MethodScores]) -> Markup:
    points, unit = [], ""
    for each in curve:
        if each.privacy:
            value, unit = each.scores.accuracy, verdict.UNITS[each.privacy.unit]
            title = f"ε = {wording.epsilon(each.privacy.epsilon)}: {wording.percent(value.mean)}"
            points.append(Point(round(each.privacy.epsilon, 4), value.mean, title, value.ci95))
    series = [Series("With privacy", points, 2, line=True)]
    if plain := curve[0].without_noise:
        level = [Point(point.x, plain.accuracy.mean) for point in points]
        series.append(Series("The same learner without noise", level, 0, line=True))
    alone = findings.overall.alone
    return chart(
        f"Protecting {unit}",
        Axis("ε (smaller is more private)", log=True),
        Axis("Right cause (%)", lambda value: f"{100 * value:.4g}"),
        series,
        rules=[(f"alone, {wording.percent(alone.accuracy.mean)}", alone.accuracy.mean)] if alone else [],
        note=f"All sites together. Method: {curve[0].name}.",
    )

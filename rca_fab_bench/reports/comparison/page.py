"""A comparison as one self-contained page, without a script."""

import itertools

from markupsafe import Markup

from rca_fab_bench.harness.comparison.findings import Findings
from rca_fab_bench.reports import wording
from rca_fab_bench.reports.charts import Axis, Point, Series, chart, percent_axis
from rca_fab_bench.reports.comparison import tables, verdict
from rca_fab_bench.reports.page import render

MOST_LABELS = 16


def comparison_page(findings: Findings) -> str:
    labels = sorted(findings.data.labels, key=lambda label: -findings.data.labels[label])
    return render(
        "comparison.html",
        findings=findings,
        tables=tables,
        words=verdict,
        site_charts=[_site_chart(findings, metric) for metric in tables.METRIC_NAMES],
        privacy_charts=[_privacy_chart(findings, metric) for metric in tables.METRIC_NAMES],
        labels=labels[:MOST_LABELS],
        other_labels=labels[MOST_LABELS:],
    )


def _site_chart(findings: Findings, metric: str) -> Markup:
    kinds = {1: ("Gains", 3), 0: ("Within noise", 0), -1: ("Loses", 2)}
    points: dict[int, list[Point]] = {sign: [] for sign in kinds}
    for site in findings.sites:
        if site.federated_minus_alone:
            gain = getattr(site.federated_minus_alone, metric)
            title = "{}: {} [{}, {}]".format(site.name, *verdict.in_points(gain))
            points[gain.sign].append(Point(site.records, gain.mean, title, gain.ci95))
    return chart(
        f"{tables.METRIC_NAMES[metric]} gained by federating",
        Axis("Records at the site", "{:,g}".format),
        Axis("Federated minus alone (points)", lambda value: f"{100 * value:zg}"),
        [Series(name, points[sign], style) for sign, (name, style) in kinds.items()],
        rules=[("", 0)],
    )


def _privacy_chart(findings: Findings, metric: str) -> Markup:
    series = []
    for style, (name, curve) in enumerate(itertools.groupby(findings.private, tables.method_name), 1):
        points, unit = [], ""
        for each in curve:
            if each.privacy:
                value, unit = getattr(each.scores, metric), verdict.UNITS[each.privacy.unit]
                title = f"ε = {wording.epsilon(each.privacy.epsilon)}: {wording.percent(value.mean)}"
                points.append(Point(each.privacy.epsilon, value.mean, title, value.ci95))
        series.append(Series(f"{name}, protecting {unit}", points, style, line=True))
    rules = {"no privacy": findings.overall.federated, "majority": findings.overall.majority}
    return chart(
        f"{tables.METRIC_NAMES[metric]} under privacy",
        Axis("Exact ε (smaller is more private)", log=True),
        percent_axis(tables.METRIC_NAMES[metric]),
        series,
        rules=[(name, getattr(scores, metric).mean) for name, scores in rules.items() if scores],
    )

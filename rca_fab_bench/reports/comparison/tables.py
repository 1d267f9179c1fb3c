"""The tables of a comparison, the same for the terminal and the page."""

from dataclasses import dataclass, field
from typing import NamedTuple

from rca_fab_bench.harness.comparison.findings import Findings, MethodScores
from rca_fab_bench.reports import wording
from rca_fab_bench.reports.comparison.verdict import UNITS, in_points
from rca_fab_bench.reports.wording import byte_count
from rca_fab_bench.results.resampling import Metrics

METRIC_NAMES = {"accuracy": "Accuracy", "macro_f1": "Macro-F1"}
LEGEND = "In %, with 95% ranges. Gains are against staying alone. ? marks one whose range includes zero."
FULL_LEGEND = (
    "Pooled has all records in one place. Newcomer is a shared model that the site took no part in. Guess is the "
    "commonest label of all sites, and own guess that of the site."
)
SKEW_LEGEND = "Skew is the % of a site's records that would need another label to match the mix of all sites."


class ReportCell(NamedTuple):
    """`sign` is that of a difference, 0 if its interval holds zero, and None for any other cell."""

    text: str
    interval: str = ""
    sign: int | None = None


@dataclass
class ReportTable:
    title: str
    header: list[str]
    rows: list[list[ReportCell]] = field(default_factory=list)

    def add(self, *cells: ReportCell | str) -> None:
        self.rows.append([ReportCell(cell) if isinstance(cell, str) else cell for cell in cells])


def facts(findings: Findings) -> list[tuple[str, str]]:
    """What was compared and how, as (heading, text)."""
    data, protocol = findings.data, findings.protocol
    sites = sum(len(site.members) or 1 for site in findings.sites)
    sizes, tested = f"{sites:,} sites, {len(data.labels):,} labels", findings.methods[0].scores.records
    split = f"{protocol.splits} splits by cross-validation within each site, seed {protocol.seed}"
    source = "Columns", ", ".join(f"{role}: {name}" for role, name in data.columns.items())
    if protocol.config:
        split, source = f"the task's {tested:,} test records of its member sites", ("Task", protocol.config)
    elif protocol.cutoff:
        split = (
            f"the {wording.count(tested, 'record')} whose texts were first seen from {protocol.cutoff} on, "
            "after training on earlier records"
        )
    return [
        ("Records", f"{data.records:,} from {wording.count(data.rows, 'row')}: {sizes}"),
        source,
        ("Test", split),
        ("Method", f"{method_name(findings.methods[0])} on {protocol.features} features"),
        *(("With privacy", f"{method_name(each)} on {each.features} features") for each in findings.quoted),
    ]


def method_name(method: MethodScores) -> str:
    params = ", ".join(f"{name}={value}" for name, value in method.params.items() if name != "epsilon")
    return f"{method.name} ({params})" if params else method.name


def site_table(findings: Findings, metric: str, full: bool = False) -> ReportTable:
    """All sites together, then each one. The columns that decide come first, and `full` adds those that compare."""
    private, overall = findings.quoted[:1], findings.overall
    header = ["Site", "Gain", *["Gain with privacy" for _ in private], "Alone", "Joined"]
    header += [*["With privacy" for _ in private], *(["Pooled", "Newcomer", "Guess", "Own guess"] * full)]
    table = ReportTable(f"{METRIC_NAMES[metric]} by site", [*header, "Records"])
    for site in (overall, *findings.sites):
        gains, scores = [site.federated_minus_alone], [site.alone, site.federated]
        for point in private:
            gains.append(point.minus_alone if site is overall else point.minus_alone_by_site.get(site.name))
            scores.append(point.scores if site is overall else point.by_site.get(site.name))
        scores += [site.pooled, site.held_out, site.majority, site.own_majority] * full
        cells = [_difference(each, metric) for each in gains] + [_score(each, metric) for each in scores]
        table.add(site.name, *cells, f"{site.records:,}")
    return table


def cause_table(findings: Findings) -> ReportTable:
    header = ["Cause", "Alone", "Joined", *["With privacy" for _ in findings.quoted[:1]]]
    table = ReportTable("Recall by cause", [*header, "Tested"])
    for cause in findings.causes:
        recalls = [cause.alone, cause.federated, cause.private][: len(header) - 1]
        table.add(cause.label, *map(wording.percent, recalls), f"{cause.records:,}")
    return table


def confusion_table(findings: Findings) -> ReportTable:
    table = ReportTable("Commonest confusions", ["Cause", "Taken for", "Records", "% of cause"])
    for each in findings.confusions:
        table.add(each.label, each.predicted, f"{max(each.records, 1):,.0f}", wording.percent(each.share))
    return table


def method_table(findings: Findings) -> ReportTable:
    """Each federated method and what it sends, beside pooling."""
    first = findings.methods[0]
    header = ["Method", "Track", *METRIC_NAMES.values(), f"Against {first.name}", "Bytes"]
    table = ReportTable("Methods and bytes", header)
    for each in findings.methods:
        against = "" if each is first else _difference(each.minus_first)
        table.add(
            method_name(each), each.track, *_both(each.scores), against, byte_count(each.communication_bytes)
        )
    sent = byte_count(findings.pooling_bytes)
    table.add(f"{first.name}, pooled", "centralized", *_both(findings.overall.pooled), "", sent)
    return table


def privacy_table(findings: Findings, full: bool = False) -> ReportTable:
    """Each budget against staying alone, and against the same learner without noise."""
    header = ["Protects", "ε", "Gain", "Effect of noise", "Accuracy", "Without noise"]
    table = ReportTable("The cost of privacy", header + ["Macro-F1", "Method", "Bytes"] * full)
    for each in findings.private:
        if each.privacy:
            more: list[ReportCell | str] = [_score(each.scores, "macro_f1"), method_name(each)]
            table.add(
                UNITS[each.privacy.unit],
                wording.epsilon(each.privacy.epsilon),
                *map(_difference, (each.minus_alone, each.minus_without_noise)),
                *(_score(scores, "accuracy") for scores in (each.scores, each.without_noise)),
                *[*more, byte_count(each.communication_bytes)] * full,
            )
    return table


def _both(metrics: Metrics | None) -> list[ReportCell]:
    return [_score(metrics, metric) for metric in METRIC_NAMES]


def _score(metrics: Metrics | None, metric: str) -> ReportCell:
    if not metrics:
        return ReportCell(wording.MISSING)
    value = getattr(metrics, metric)
    return ReportCell(wording.percent(value.mean), wording.interval(value.ci95))


def _difference(metrics: Metrics | None, metric: str = "accuracy") -> ReportCell:
    if not metrics:
        return ReportCell(wording.MISSING)
    value = getattr(metrics, metric)
    mean, low, high = in_points(value)
    return ReportCell(f"{'' if value.sign else '? '}{mean}", f"[{low}, {high}]", value.sign)

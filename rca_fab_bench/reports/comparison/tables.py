"""The tables of a comparison, the same for the terminal and the page."""

from dataclasses import dataclass, field
from typing import NamedTuple

from rca_fab_bench.harness.comparison.findings import Findings, MethodScores
from rca_fab_bench.reports import wording
from rca_fab_bench.reports.comparison.verdict import UNITS, in_points
from rca_fab_bench.reports.wording import byte_count
from rca_fab_bench.results.resampling import Metrics

METRIC_NAMES = {"accuracy": "Accuracy", "macro_f1": "Macro-F1"}
LEGEND = (
    "Scores in %, with 95% intervals. Gain is federated minus alone, on the same records; ≈ marks a difference "
    "within noise. Held out is a federated model that the site took no part in. Majority guesses the commonest "
    "label of all sites, and own majority that of the site."
)
SKEW_LEGEND = "Skew is the % of a site's records that would need another label to match the mix of all sites."


class ReportCell(NamedTuple):
    """`sign` is that of a difference, 0 within noise, and None for any other cell."""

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
    sizes = f"{len(findings.sites):,} sites, {len(data.labels):,} labels"
    split = (
        f"the {wording.count(findings.methods[0].scores.records, 'record')} whose texts were first seen from "
        f"{protocol.cutoff} on, after training on earlier records"
        if protocol.cutoff
        else f"{protocol.splits} splits by cross-validation within each site, seed {protocol.seed}"
    )
    return [
        ("Records", f"{data.records:,} from {wording.count(data.rows, 'row')}: {sizes}"),
        ("Columns", ", ".join(f"{role}: {name}" for role, name in data.columns.items())),
        ("Method", f"{method_name(findings.methods[0])} on {protocol.features} features"),
        ("Test", split),
    ]


def method_name(method: MethodScores) -> str:
    params = ", ".join(f"{name}={value}" for name, value in method.params.items() if name != "epsilon")
    return f"{method.name} ({params})" if params else method.name


def site_table(findings: Findings, metric: str) -> ReportTable:
    """All sites together, then each one."""
    header = ["Site", "Alone", "Federated", "Gain", "Pooled", "Held out", "Majority", "Own majority"]
    table = ReportTable(f"{METRIC_NAMES[metric]} by site", [*header, "Records"])
    for site in (findings.overall, *findings.sites):
        main = [_score(each, metric) for each in (site.alone, site.federated)]
        rest = [
            _score(each, metric) for each in (site.pooled, site.held_out, site.majority, site.own_majority)
        ]
        table.add(
            site.name, *main, _difference(site.federated_minus_alone, metric), *rest, f"{site.records:,}"
        )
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


def privacy_table(findings: Findings) -> ReportTable:
    table = ReportTable(
        f"Privacy at δ = {wording.BENCHMARK_DELTA:g}, on {findings.protocol.private_features} features",
        ["Method", "Protects", "ε", *METRIC_NAMES.values(), f"Against {findings.methods[0].name}", "Bytes"],
    )
    for each in findings.private:
        if each.privacy:
            about = method_name(each), UNITS[each.privacy.unit], wording.epsilon(each.privacy.epsilon)
            table.add(
                *about,
                *_both(each.scores),
                _difference(each.minus_first),
                byte_count(each.communication_bytes),
            )
    return table


def skew_table(findings: Findings) -> ReportTable:
    table = ReportTable("Label skew", ["Site", "Commonest label", "Its share", "Labels", "Skew"])
    for site in (findings.overall, *findings.sites):
        label = max(site.labels, key=site.labels.__getitem__)
        share = wording.percent(site.labels[label] / site.records)
        table.add(site.name, label, share, str(len(site.labels)), wording.percent(site.skew))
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
    return ReportCell(f"{'' if value.sign else '≈ '}{mean}", f"[{low}, {high}]", value.sign)

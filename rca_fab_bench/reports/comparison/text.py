"""A comparison as text for a terminal."""

from collections.abc import Iterable

import wcwidth

from rca_fab_bench.harness.comparison.findings import Findings
from rca_fab_bench.reports.comparison import explanation, tables
from rca_fab_bench.reports.comparison.verdict import site_verdicts
from rca_fab_bench.reports.text_table import printable, text_table

WIDTH = 110


def comparison_text(findings: Findings, verdict: list[str], notes: list[str]) -> str:
    """The answers in words, then the main tables. Only differences show their intervals."""
    sites = (f"{name}: {sentence}" for name, sentence in site_verdicts(findings).items())
    by_site = tables.site_table(findings, "accuracy")
    privacy = [(tables.privacy_table(findings), "<>")] if findings.private else []
    methods = [(tables.method_table(findings), "<<>")] if findings.methods[1:] else []
    others = [
        *privacy,
        *methods,
        (tables.cause_table(findings), "<>"),
        (tables.confusion_table(findings), "<<>"),
    ]
    parts = [
        _wrapped(verdict[0]),
        _points(f"Each site\n{_wrapped(explanation.site_legend(findings))}", sites),
        _points("All sites", verdict[1:]),
        _points("In plain words", (f"{heading}: {text}" for heading, text in explanation.terms(findings))),
        _points("Notes", notes),
        f"{_table(by_site, '<>')}\n{_wrapped(tables.LEGEND)}",
        *(_table(table, align) for table, align in others if table.rows),
        text_table(tables.facts(findings), header=False),
    ]
    return "\n\n".join(filter(None, parts))


def _points(title: str, lines: Iterable[str]) -> str:
    points = [_wrapped(f"- {line}", "  ") for line in lines]
    return "\n".join([title, *points]) if points else ""


def _table(table: tables.ReportTable, align: str) -> str:
    rows = [
        [cell.text if cell.sign is None else f"{cell.text} {cell.interval}" for cell in row]
        for row in table.rows
    ]
    return f"{table.title}\n{text_table([table.header, *rows], align)}"


def _wrapped(text: str, indent: str = "") -> str:
    return "\n".join(wcwidth.wrap(printable(text), WIDTH, subsequent_indent=indent, break_on_hyphens=False))

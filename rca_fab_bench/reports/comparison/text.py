"""A comparison as text for a terminal."""

import wcwidth

from rca_fab_bench.harness.comparison.findings import Findings
from rca_fab_bench.reports.comparison import tables
from rca_fab_bench.reports.comparison.verdict import PUBLIC, notes, privacy_caveat, verdict
from rca_fab_bench.reports.text_table import printable, text_table

WIDTH = 110
MOST_ROWS = 31


def comparison_text(findings: Findings) -> str:
    """The tables, then the verdict, which so stays on the screen. Only differences show their intervals."""
    parts = [
        text_table(tables.facts(findings), header=False),
        *(_table(tables.site_table(findings, metric), "<>") for metric in tables.METRIC_NAMES),
        _wrapped(tables.LEGEND),
        _table(tables.skew_table(findings), "<<>") + f"\n{tables.SKEW_LEGEND}",
        _table(tables.method_table(findings), "<<>"),
    ]
    if findings.private:
        public = _wrapped(f"Treated as public: {'; '.join(PUBLIC)}. {privacy_caveat(findings)}")
        parts.append(f"{_table(tables.privacy_table(findings), '<<>')}\n{public}")
    for title, lines in (("Notes", notes(findings)), ("Verdict", verdict(findings))):
        if lines:
            parts.append("\n".join([title, *(_wrapped(f"- {line}", "  ") for line in lines)]))
    return "\n\n".join(parts)


def _table(table: tables.ReportTable, align: str) -> str:
    rows: list[list[str] | str] = [
        [cell.text if cell.sign is None else f"{cell.text} {cell.interval}" for cell in row]
        for row in table.rows
    ]
    if len(rows) > MOST_ROWS:
        rows[MOST_ROWS:] = [f"and {len(rows) - MOST_ROWS:,} more, on the page and in the JSON"]
    return f"{table.title}\n{text_table([table.header, *rows], align)}"


def _wrapped(text: str, indent: str = "") -> str:
    return "\n".join(wcwidth.wrap(printable(text), WIDTH, subsequent_indent=indent, break_on_hyphens=False))

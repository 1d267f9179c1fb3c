"""A leaderboard's tables for a paper or a README. Whatever a name holds, it stays text."""

import re
import string
from collections.abc import Sequence

from rca_fab_bench.reports.terminal import Table
from rca_fab_bench.reports.text_table import printable

_LATEX = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    # Braces keep these from being read as an argument of the `\\` before them, or joined with a neighbour.
    **{character: f"{{{character}}}" for character in "[]*`'"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "–": "--",
    "†": r"\dag{}",
    "·": r"$\cdot$",
    "≈": r"$\approx$",
    "≤": r"$\leq$",
    "α": r"$\alpha$",
    "δ": r"$\delta$",
    "ε": r"$\varepsilon$",
    "λ": r"$\lambda$",
    "μ": r"$\mu$",
    "σ": r"$\sigma$",
}
# Full stops and the like cannot start any markup, except in an address, which some viewers turn into a link.
_MARKDOWN = re.compile(
    f"[{re.escape(''.join(sorted(set(string.punctuation) - set('.,;-=%()'))))}]|(?<=www)\\."
)


def markdown(tables: Sequence[Table], legend: Sequence[str]) -> str:
    """GitHub's pipe tables, each under a heading."""
    parts = []
    for title, (header, *rows) in tables:
        lines = [_markdown_row(header), "|:--|:--|" + "--:|" * (len(header) - 2)]
        for row in rows:
            heading = f"| | **{_markdown(row)}** |{' |' * (len(header) - 2)}" if isinstance(row, str) else ""
            lines.append(heading or _markdown_row(row))
        parts += [f"### {_markdown(title)}", "\n".join(lines)]
    return "\n\n".join([*parts, _markdown(" ".join(legend))])


def latex(tables: Sequence[Table], legend: Sequence[str]) -> str:
    """A `table` environment for each, and the legend as a paragraph. They need the booktabs package."""
    parts = []
    for title, (header, *rows) in tables:
        lines = [r"\begin{table}", r"\centering\footnotesize", rf"\caption{{{_latex(title)}}}"]
        lines += [rf"\begin{{tabular}}{{ll{'r' * (len(header) - 2)}}}", r"\toprule", _latex_row(header)]
        for row in rows:
            if isinstance(row, str):
                lines += [r"\midrule", rf"\multicolumn{{{len(header)}}}{{l}}{{\emph{{{_latex(row)}}}}} \\"]
            else:
                lines.append(_latex_row(row))
        parts.append("\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}"]))
    return "\n\n".join([r"% Needs \usepackage{booktabs}.", *parts, "\n".join(map(_latex, legend))])


def _markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", printable(text).strip())


def _markdown_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(_markdown, cells))} |"


def _latex(text: str) -> str:
    text = printable(text).strip()
    return re.sub(".", lambda c: "-{}" if text.startswith("--", c.start()) else _LATEX.get(c[0], c[0]), text)


def _latex_row(cells: Sequence[str]) -> str:
    return " & ".join(map(_latex, cells)) + r" \\"

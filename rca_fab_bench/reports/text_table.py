"""Plain-text tables. Whatever a cell holds, it stays on its line and cannot drive the terminal."""

import sys
import unicodedata
from collections.abc import Sequence

from wcwidth import width as _width


def show(text: str) -> None:
    """Print `text`, with escapes for what the output's encoding lacks, such as ε in a log file on Windows."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def printable(text: str) -> str:
    """`text` with control and direction characters written as escapes, such as `\\x1b`."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or unicodedata.category(c) == "Zs" else ascii(c)[1:-1] for c in text)


def text_table(rows: Sequence[Sequence[str] | str], align: str = "<", header: bool = True) -> str:
    """Rows in columns, the first one ruled off if it is a `header`. A row that is a string spans all columns.

    `align` has "<" or ">" for each column, and its last character holds for the remaining ones.
    """
    cells = [printable(row) if isinstance(row, str) else [printable(cell) for cell in row] for row in rows]
    columns = zip(*(row for row in cells if not isinstance(row, str)), strict=True)
    widths = [max(map(_width, column)) for column in columns]
    if header:
        cells.insert(1, ["-" * width for width in widths])
    sides = align.ljust(len(widths), align[-1])
    lines = (row if isinstance(row, str) else "  ".join(map(_pad, row, widths, sides)) for row in cells)
    return "\n".join(line.rstrip() for line in lines)


def _pad(text: str, width: int, side: str) -> str:
    padding = " " * (width - _width(text))
    return text + padding if side == "<" else padding + text

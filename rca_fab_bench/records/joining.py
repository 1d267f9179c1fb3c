"""One text from several cells of a record. The rule looks at that record alone, so every reader agrees."""

import itertools
import re
from collections.abc import Sequence

from rca_fab_bench.records.cells import as_text, clean
from rca_fab_bench.records.columns import fold

_NARROWEST = 16
_ROUND = (10, 16, 25, 255)  # a database's field is as wide as a multiple of one of these


def joined(names: Sequence[str], columns: Sequence[Sequence[object]]) -> list[str]:
    """Each record's cells in order. A space parts them, except where a narrative was cut at a fixed width."""
    if len(columns) == 1:
        return list(map(as_text, columns[0]))
    keys = list(map(fold, names))
    numbered = [a != b and re.sub(r"\d", "", a) == re.sub(r"\d", "", b) for a, b in itertools.pairwise(keys)]
    return [
        _join([cell if isinstance(cell, str) else as_text(cell) for cell in cells], numbered)
        for cells in zip(*columns, strict=True)
    ]


def _join(cells: list[str], numbered: list[bool]) -> str:
    """`numbered` says, for each two neighbours, whether their names differ by a number alone, as NARR1 and NARR2."""
    lengths = [len(cell) for cell, goes_on in zip(cells, numbered, strict=False) if goes_on]
    widths = {
        length
        for length in lengths
        if length >= _NARROWEST and (lengths.count(length) > 1 or any(length % each == 0 for each in _ROUND))
    }
    text = cells[0]
    for (left, right), goes_on in zip(itertools.pairwise(cells), numbered, strict=True):
        full = goes_on and len(left) == max(widths, default=-1) and len(right) <= len(left)
        if full and not (left[-1].islower() and right[:1].isupper()):
            text += right
        else:
            text = f"{text.rstrip()} {right.lstrip()}"
    return clean(text)

"""Labels in users' tables, and the CSV files that we write for them."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import regex
from numpy.typing import NDArray

from rca_fab_bench.errors import BenchError
from rca_fab_bench.records.cells import Table, as_text
from rca_fab_bench.records.columns import listing
from rca_fab_bench.records.writing import folded, name_key

_INDEX = re.compile(r"(\d{1,18})(\.0*)?")  # pandas writes 3.0 for an index in a column that had a gap
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
# A dash that is not between two words may be a sign or a range.
_JOINERS = regex.compile(r"(?<=[\p{L}\p{M}] ?)(\p{Pd}+(?= ?\p{L})|\p{Pc}+)")


def label_indices(
    values: Iterable[object], label_names: Sequence[str], where: Table | str, by_index: bool = True
) -> NDArray[np.int64]:
    """The index in `label_names` of each value, which is a name or, with `by_index`, an index. A name comes first.

    `where` places a refused value: the table that it came from, or else the name of its source.
    """
    texts = list(map(as_text, values))
    exact = {name: index for index, name in enumerate(label_names)}
    keyed: dict[str, list[int]] = {}
    for name, index in exact.items():
        keyed.setdefault(label_key(name), []).append(index)

    by_index = by_index and not any(map(_INDEX.fullmatch, label_names))
    indices = {}
    for text in dict.fromkeys(texts):
        number = _INDEX.fullmatch(label_key(text) if _NUMBER.fullmatch(text) else text)
        if text in exact:
            indices[text] = exact[text]
        elif text and len(alike := keyed.get(label_key(text), [])) == 1:
            indices[text] = alike[0]
        elif number and int(number[1]) < len(label_names) and by_index:
            indices[text] = int(number[1])
        else:
            problem = f"{listing([text])} is not a label" if text else "the label is missing"
            numbers = f", or 0 to {len(label_names) - 1}" if by_index else ""
            at = texts.index(text)
            place = where.where(at) if isinstance(where, Table) else f"{where}, record {at + 1}"
            raise BenchError(f"{place}: {problem}. Use one of {listing(label_names)}{numbers}.")
    return np.array([indices[text] for text in texts], np.int64)


def label_key(text: str) -> str:
    """What the spellings of a label share."""
    return as_text(float(text)) if _NUMBER.fullmatch(text) else name_key(_JOINERS.sub("", folded(text)))


def csv_bytes(rows: Iterable[Mapping[str, object] | Sequence[object]]) -> bytes:
    """A CSV file of `rows`: mappings, whose keys become the header, or sequences, of which the first is the header.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    records = list(rows)
    header = list(dict.fromkeys(key for row in records if isinstance(row, Mapping) for key in row))
    content = io.StringIO()
    writer = csv.writer(content)
    for row in [header, *records] if header else records:
        writer.writerow(map(inert, map(row.get, header) if isinstance(row, Mapping) else row))
    text = content.getvalue()
    return text.encode("ascii" if text.isascii() else "utf-8-sig")  # or Excel garbles the accents


def inert(cell: object) -> object:
    """`cell` for a CSV file, with an apostrophe first if a spreadsheet would run it as a formula."""
    formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if formula and not _NUMBER.fullmatch(str(cell)) else cell

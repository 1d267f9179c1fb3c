"""Reading CSV and TSV files."""

import csv
import itertools
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from rca_fab_bench.errors import BenchError
from rca_fab_bench.records.cells import MAX_BYTES, Table, check_size, clean
from rca_fab_bench.records.columns import HEADER_ROWS, Wanted

DELIMITERS = ",;\t|"


def read_delimited(path: Path, wanted: Wanted) -> Table:
    """The table under the header, split by whichever delimiter makes that line a header."""
    limit = csv.field_size_limit(MAX_BYTES)  # the default refuses a cell of 131,072 characters
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            head = list(itertools.islice(file, HEADER_ROWS))
            if any("\0" in line for line in head[:1]):
                raise UnicodeError  # UTF-16 without its byte order mark can pass for UTF-8
            delimiter, header, skip = _find_header(head, wanted)
            return _read_records(itertools.chain(head[skip:], file), skip, delimiter, header, wanted)
    finally:
        csv.field_size_limit(limit)


def _find_header(head: list[str], wanted: Wanted) -> tuple[str, list[str], int]:
    """The delimiter, the header and the number of its last line."""
    headers, guesses = [], []
    for delimiter in DELIMITERS:
        reader = csv.reader(head, delimiter=delimiter, skipinitialspace=True)
        rows = [(list(map(clean, row)), reader.line_num) for row in reader]
        headers += [(delimiter, row, line) for row, line in rows if wanted.is_header(row)][:1]
        guess = wanted.likely_header([row for row, _ in rows])
        alike = Counter(len(row) for row, _ in rows)[len(guess)]
        guesses.append(((wanted.count(guess), len(guess) > 1, alike), list(guess)))
    if headers:
        return min(headers, key=lambda found: (found[2], -len(found[1])))
    return ",", max(guesses, key=lambda guess: guess[0])[1], 0  # `locate` will say what it lacks


def _read_records(
    lines: Iterable[str], skip: int, delimiter: str, header: list[str], wanted: Wanted
) -> Table:
    positions = wanted.locate(header)
    cells: dict[str, list[str]] = {role: [] for role in positions}
    named = max(i for i, name in enumerate(header) if name) + 1
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows: list[int] = []
    width = 0
    end = skip
    try:
        for row in reader:
            start, end = end + 1, skip + reader.line_num
            if not any(map(str.strip, row)) or row == header:  # joined files repeat their header
                continue
            # Every record may end in spare delimiters, but one that alone does may have been shifted.
            width = width or len(row)
            if len(row) != width or width < named or (width > named and any(row[len(header) :])):
                first_is_odd = len(row) == len(header) and width != named
                line, count = (rows[0], width) if first_is_odd else (start, len(row))
                raise BenchError(
                    f"{wanted.source}, line {line}: the header has {named} cells and this has {count}. "
                    f"Put double quotes round any cell that holds {delimiter!r} or a line break, give every "
                    "record all its cells, and remove lines that are not records."
                )
            # TSV is often written unquoted, where two stray quotes would make one cell of whole records.
            if delimiter == "\t" and 0 < (width - 1) * (end - start) <= "".join(row).count("\t"):
                raise _stray_quote(wanted.source, start)
            rows.append(start)
            check_size(wanted.source, records=len(rows))
            for role, position in positions.items():
                cells[role].append(clean(row[position]))
    except csv.Error as error:
        raise _stray_quote(wanted.source, end + 1) from error
    return Table(wanted.source, {role: header[i] for role, i in positions.items()}, rows, cells)


def _stray_quote(source: str, line: int) -> BenchError:
    return BenchError(
        f"{source}, line {line}: a double quote opens a cell but does not close it at the cell's end. "
        'Close it, and write each quote inside a quoted cell twice ("").'
    )

"""Reading CSV and TSV files."""

import contextlib
import csv
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from rca_fab_bench.errors import BenchError
from rca_fab_bench.records.cells import MAX_BYTES, Block, Grid, batches, clean
from rca_fab_bench.records.columns import HEADER_ROWS, Wanted
from rca_fab_bench.records.sources import File

DELIMITERS = ",;\t|"


def open_delimited(file: File, wanted: Wanted) -> Grid:
    """The table under the header, split by whichever delimiter makes that line a header."""
    with file.text(wanted.encoding) as lines, _long_cells():
        delimiter, header, skip = _find_header(list(itertools.islice(lines, HEADER_ROWS)), wanted)

    def blocks(positions: Sequence[int]) -> Iterator[Block]:
        with file.text(wanted.encoding) as lines:
            records = _records(itertools.islice(lines, skip, None), skip, delimiter, header, wanted)
            parts = batches((start, [row[i] for i in positions]) for start, row in records)
            while True:
                with _long_cells():
                    part = next(parts, None)
                if part is None:
                    return
                rows, cells = zip(*part, strict=True)
                yield rows, list(map(list, zip(*cells, strict=True)))

    return Grid(header, blocks)


@contextlib.contextmanager
def _long_cells() -> Iterator[None]:
    limit = csv.field_size_limit(MAX_BYTES)  # the default refuses a cell of 131,072 characters
    try:
        yield
    finally:
        csv.field_size_limit(limit)


def _split(lines: Iterable[str], delimiter: str, strict: bool) -> Iterator[tuple[list[str], int]]:
    """Each row with the number of its last line. Spaces may precede a quoted cell, and others keep theirs."""
    parsed, again = itertools.tee(lines)
    reader, end = csv.reader(parsed, delimiter=delimiter, skipinitialspace=True, strict=strict), 0
    for row in reader:
        text, end = "".join(itertools.islice(again, reader.line_num - end)), reader.line_num
        if text.startswith(" ") or f"{delimiter} " in text:
            with contextlib.suppress(csv.Error):
                spaced = next(csv.reader([text], delimiter=delimiter))
                if spaced != row and list(map(str.lstrip, spaced)) == list(map(str.lstrip, row)):
                    row[:] = spaced
        yield row, end


def _find_header(head: list[str], wanted: Wanted) -> tuple[str, list[str], int]:
    """The delimiter, the header and the number of its last line."""
    headers: list[tuple[tuple[bool, int, int], str, list[str], int]] = []
    guesses = []
    for delimiter in DELIMITERS:
        rows = list(_split(head, delimiter, strict=False))
        names = [list(map(clean, row)) for row, _ in rows]
        if (top := wanted.header_at(names)) is not None:
            # Under a wrong delimiter, a title is a header of one cell.
            wide = sum(map(bool, names[top])) > 1
            headers.append(((not wide, rows[top][1], -len(names[top])), delimiter, *rows[top]))
        elif not headers:
            guess = wanted.likely_header(names)
            alike = Counter(len(row) for row, _ in rows)[len(guess)]
            guesses.append(((wanted.count(guess), len(guess) > 1, alike), list(guess)))
    if headers:
        return min(headers, key=lambda found: found[0])[1:]
    return ",", max(guesses, key=lambda guess: guess[0])[1], 0  # `locate` will say what it lacks


def _records(
    lines: Iterable[str], skip: int, delimiter: str, header: list[str], wanted: Wanted
) -> Iterator[tuple[int, list[str]]]:
    """Each record's first line, and at least as many cells as the header has."""
    names = list(map(clean, header))
    named = max(i for i, name in enumerate(names) if name) + 1
    first, width, end = 0, 0, skip
    try:
        for row, line in _split(lines, delimiter, strict=True):
            start, end = end + 1, skip + line
            blank = not any(map(str.strip, row))
            # Joined files repeat their header.
            if blank or (clean(row[0]) == names[0] and list(map(clean, row)) == names):
                if wanted.every_row and (len(row) > 1 or named == 1):
                    yield start, row + [""] * len(header)
                continue
            # Every record may end in spare delimiters, but one that alone does may have been shifted.
            first, width = first or start, width or len(row)
            if len(row) != width or width < named or any(map(str.strip, row[len(header) :])):
                first_is_odd = len(row) == len(header) and width != named
                odd, count = (first, width) if first_is_odd else (start, len(row))
                raise BenchError(
                    f"{wanted.source}, line {odd}: the header has {named} cells and this has {count}. "
                    f"Put double quotes round any cell that holds {delimiter!r} or a line break, give every "
                    "record all its cells, and remove lines that are not records."
                )
            # TSV is often written unquoted, where two stray quotes would make one cell of whole records.
            if delimiter == "\t" and 0 < (width - 1) * (end - start) <= "".join(row).count("\t"):
                raise _stray_quote(wanted.source, start)
            yield start, row + [""] * (len(header) - width)
    except csv.Error as error:
        raise _stray_quote(wanted.source, end + 1) from error


def _stray_quote(source: str, line: int) -> BenchError:
    return BenchError(
        f"{source}, line {line}: a double quote opens a cell but does not close it at the cell's end. "
        'Close it, and write each quote inside a quoted cell twice ("").'
    )

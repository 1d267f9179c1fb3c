"""The one reader of tabular input. Arrow and pandas are imported only for their own formats."""

import contextlib
import dataclasses
import io
import os
from collections.abc import Collection, Iterator, Mapping, Sequence, Sized
from typing import Any

from rca_fab_bench.errors import BenchError
from rca_fab_bench.records import typed
from rca_fab_bench.records.cells import Block, Grid, Table, as_text, check_size
from rca_fab_bench.records.columns import Names, Wanted, fold
from rca_fab_bench.records.delimited import open_delimited
from rca_fab_bench.records.joining import joined
from rca_fab_bench.records.sources import reading, table_files
from rca_fab_bench.records.workbook import open_workbook

_FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], open_delimited),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], open_workbook),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], typed.open_json_lines),
    **dict.fromkeys([".parquet", ".pq"], typed.open_parquet),
}


class Part:
    """One file or data frame of a table, with the positions of the columns that play each role."""

    def __init__(self, grid: Grid, wanted: Wanted) -> None:
        self.grid, self.wanted = grid, wanted
        self.header = list(map(as_text, grid.header))
        self.positions = wanted.locate(self.header)
        self.names = {
            role: " + ".join(self.header[i] for i in found) for role, found in self.positions.items()
        }

    def blocks(self, positions: Sequence[int]) -> Iterator[Block]:
        """The values of some columns, a few thousand rows at a time."""
        with _decoding(self.wanted):
            yield from self.grid.blocks(positions)

    def cells(self, rows: Sequence[int], columns: Mapping[int, list[object]]) -> dict[str, list[str]]:
        """Each role's text in a block, whose `columns` are given by position."""
        cells = {}
        for role, found in self.positions.items():
            for position in found:
                kinds = set(map(type, columns[position]))
                nested = {kind for kind in kinds if issubclass(kind, Sized)}
                nested -= {kind for kind in kinds if issubclass(kind, str | bytes)}
                if nested:
                    at = next(i for i, value in enumerate(columns[position]) if type(value) in nested)
                    raise BenchError(
                        f"{self.wanted.source}, row {rows[at]}: {self.header[position]!r} holds a list or "
                        f"an object. Give one {role} in each cell."
                    )
            with _decoding(self.wanted):
                cells[role] = joined([self.header[i] for i in found], [columns[i] for i in found])
        return cells


def read_table(source: object, columns: Mapping[str, Names], optional: Collection[str] = ()) -> Table:
    """Read some columns of one or more files, a pandas DataFrame or a `datasets.Dataset` as text.

    `columns` maps each role to the column's name, to a tuple of obvious names or to a list of columns to join,
    and `optional` lists the roles that may be absent. Names match whatever their letter case, spaces, hyphens
    and underscores. Two obvious names in one table are an error, unless one of them is the tuple's first.
    """
    return read_wanted(source, Wanted(columns, optional))


def read_wanted(source: object, wanted: Wanted) -> Table:
    """`read_table`, with all that a `Wanted` can say."""
    name = source_name(source)
    rows: list[int] = []
    cells: dict[str, list[str]] = {}
    files: list[tuple[int, str]] = []
    names: dict[str, str] = {}
    for part in open_parts(source, wanted):
        if not files:
            names, cells = part.names, {role: [] for role in part.names}
        else:
            _check_alike(files[0][1], names, part)
        files.append((len(rows), part.wanted.source))
        check_size(name, records=len(rows) + part.grid.records, size=part.grid.size)
        positions = sorted({i for found in part.positions.values() for i in found})
        for numbers, columns in part.blocks(positions):
            rows += numbers
            check_size(name, records=len(rows))
            for role, values in part.cells(numbers, dict(zip(positions, columns, strict=True))).items():
                cells[role] += values
    return Table(name, names, rows, cells, files)


def _check_alike(first: str, names: Mapping[str, str], part: Part) -> None:
    for role in {**names, **part.names}:
        both = [each.get(role, "") for each in (names, part.names)]
        if set(map(fold, both[0].split(" + "))) != set(map(fold, both[1].split(" + "))):
            here, there = (f"the {role} in {name!r}" if name else f"no {role} column" for name in both)
            raise BenchError(
                f"{first} has {here}, but {part.wanted.source} has {there}. "
                "Give the column the same name in every file."
            )


def paths_of(source: object) -> list[str | os.PathLike[str]]:
    """The paths that `source` names, or none if it is a table in memory."""
    paths: list[Any] = list(source) if isinstance(source, list | tuple) else [source]
    return paths if all(isinstance(path, str | os.PathLike) for path in paths) else []


def source_name(source: object) -> str:
    """What messages call the whole of `source`, which must be something that can be read."""
    if paths := paths_of(source):
        return os.fspath(paths[0]) + (f" and {len(paths) - 1} more" if paths[1:] else "")
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        return "the DataFrame"
    if isinstance(getattr(source, "num_rows", None), int) and hasattr(source, "with_format"):
        return "the Dataset"
    raise BenchError(
        "Give a path, a list of one or more paths, a pandas DataFrame or a datasets.Dataset (one split), "
        f"not this {type(source).__name__}."
    )


def open_parts(source: object, wanted: Wanted) -> Iterator[Part]:
    """Each file of `source`, or its one data frame, with the header found."""
    name = source_name(source)
    try:
        io.TextIOWrapper(io.BytesIO(), wanted.encoding or "utf-8")
    except (LookupError, TypeError, ValueError):
        raise BenchError(f"{wanted.encoding!r} is no encoding. Give --encoding {_ENCODINGS}.") from None
    if not paths_of(source):
        here = dataclasses.replace(wanted, source=name)
        yield Part(
            typed.open_data_frame(source) if hasattr(source, "iloc") else typed.open_dataset(source), here
        )
        return
    files = table_files(paths_of(source), _FORMATS)
    if not wanted.every_row:
        check_size(name, size=sum(file.size for file in files))
    for file in files:
        here = dataclasses.replace(wanted, source=file.name)
        if not file.size:
            raise BenchError(f"{file.name} is empty.")
        with _decoding(here):
            grid = _FORMATS[file.suffix](file, here)
        yield Part(grid, here)


_ENCODINGS = "windows-1252, utf-16, shift_jis, gb18030 or another of Python's names"


@contextlib.contextmanager
def _decoding(wanted: Wanted) -> Iterator[None]:
    try:
        with reading(wanted.source):
            yield
    except UnicodeError as error:
        fix = "Save it again as UTF-8 (in Excel, as 'CSV UTF-8' or as a workbook)."
        if wanted.flags:
            fix = f"Say what it is with --encoding {_ENCODINGS}."
        raise BenchError(f"{wanted.source} is not {wanted.encoding or 'UTF-8'} text. {fix}") from error

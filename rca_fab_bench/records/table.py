"""The one reader of tabular input. Arrow and pandas are imported only for their own formats."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path

from rca_fab_bench.errors import BenchError
from rca_fab_bench.records import typed
from rca_fab_bench.records.cells import Table, check_size
from rca_fab_bench.records.columns import Wanted
from rca_fab_bench.records.delimited import read_delimited
from rca_fab_bench.records.workbook import read_workbook


def read_table(
    source: object, columns: Mapping[str, str | tuple[str, ...]], optional: Collection[str] = ()
) -> Table:
    """Read some columns of a file, a pandas DataFrame or a `datasets.Dataset` as text.

    `columns` maps each role to the column's name or to a tuple of obvious names, and `optional` lists the
    roles that may be absent. Names match whatever their letter case, spaces, hyphens and underscores. Two
    obvious names in one table are an error, unless one of them is the tuple's first.
    """
    if isinstance(source, str | os.PathLike):
        return _read_file(Path(source).expanduser(), Wanted(os.fspath(source), columns, optional))
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        return typed.read_data_frame(source, Wanted("the DataFrame", columns, optional))
    if isinstance(getattr(source, "num_rows", None), int) and hasattr(source, "with_format"):
        return typed.read_dataset(source, Wanted("the Dataset", columns, optional))
    raise BenchError(
        "Give a file's path, a pandas DataFrame or a datasets.Dataset (one split), "
        f"not a {type(source).__name__}."
    )


_READERS = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], read_delimited),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], read_workbook),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], typed.read_json_lines),
    **dict.fromkeys([".parquet", ".pq"], typed.read_parquet),
}


def _read_file(path: Path, wanted: Wanted) -> Table:
    try:
        size = path.stat().st_size
        read = _READERS.get(path.suffix.lower())
        if read is None:
            raise BenchError(f"{wanted.source} is not a table file. Give one of: {', '.join(_READERS)}.")
        if size == 0 and path.is_file():
            raise BenchError(f"{wanted.source} is empty.")
        check_size(wanted.source, size=size)
        return read(path, wanted)
    except OSError as error:
        raise BenchError(f"Cannot read {wanted.source}: {error.strerror or error}.") from error
    except UnicodeError as error:
        raise BenchError(
            f"{wanted.source} is not UTF-8 text; it may be in Windows-1252 or UTF-16. "
            "Save it again as UTF-8 (in Excel, as 'CSV UTF-8' or as a workbook)."
        ) from error

"""Reading the sources that name their columns and type their cells: JSON Lines, Parquet and data frames."""

import json
from collections.abc import Callable, Sequence, Sized
from datetime import datetime
from pathlib import Path
from typing import Any

from rca_fab_bench.errors import BenchError
from rca_fab_bench.records.cells import Table, as_text, check_size
from rca_fab_bench.records.columns import Wanted


def read_json_lines(path: Path, wanted: Wanted) -> Table:
    """One object a line. A key that a line lacks is a missing cell."""
    decode = json.JSONDecoder(strict=False).decode
    records, rows = [], []
    keys: dict[str, object] = {}
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            if line.isspace():
                continue
            try:
                record = decode(line)
            except (ValueError, RecursionError):
                if "\0" in line:
                    raise UnicodeError from None  # UTF-16 without its byte order mark can pass for UTF-8
                record = None
            if not isinstance(record, dict):
                raise BenchError(
                    f"{wanted.source}, line {number}: not a JSON object. "
                    'JSON Lines has one whole {"column": value, ...} on each line, with no commas between.'
                )
            keys.update(record)
            records.append(record)
            rows.append(number)
            check_size(wanted.source, records=len(rows))
    header = list(keys)
    return typed_table(wanted, header, rows, lambda i: [record.get(header[i]) for record in records])


def read_parquet(path: Path, wanted: Wanted) -> Table:
    """Only the wanted columns are unpacked."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:  # `pq.read_table` would import pandas
            header, metadata = file.schema_arrow.names, file.metadata
            size = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
            check_size(wanted.source, records=metadata.num_rows, size=size)
            written = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
            features = written.get("info", {}).get("features", {})

            def column(i: int) -> list[object]:
                feature = features.get(header[i])
                names = feature.get("names") if isinstance(feature, dict) else None
                return _arrow_values(file.read([header[i]])[0], names)

            return typed_table(wanted, header, range(1, metadata.num_rows + 1), column)
    except pa.ArrowException as error:
        raise BenchError(f"{wanted.source} cannot be read as Parquet: {error}") from error


def read_dataset(dataset: Any, wanted: Wanted) -> Table:
    """A `datasets.Dataset`, in its present order."""
    check_size(wanted.source, records=len(dataset))
    header = dataset.column_names

    def column(i: int) -> list[object]:
        values = dataset.with_format("arrow", columns=[header[i]])[:][0]
        return _arrow_values(values, getattr(dataset.features[header[i]], "names", None))

    return typed_table(wanted, header, range(1, len(dataset) + 1), column)


def read_data_frame(frame: Any, wanted: Wanted) -> Table:
    """A pandas DataFrame. A named index counts as a column."""
    check_size(wanted.source, records=len(frame))
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if levels:
        frame = frame.reset_index(levels)

    def column(i: int) -> list[object]:
        values = frame.iloc[:, i]
        if values.dtype == "float32":  # widened directly, 1.9 would become 1.899999976
            values = values.astype(str).astype(float)
        return values.astype(object).where(values.notna(), None).tolist()

    return typed_table(wanted, list(frame.columns), range(1, len(frame) + 1), column)


def _arrow_values(values: Any, class_names: Sequence[str] | None) -> list[object]:
    """An Arrow column as Python values, with the indices of a `ClassLabel` turned into its names."""
    import pyarrow as pa

    if pa.types.is_timestamp(values.type):  # converted directly, nanoseconds or a zone would import pandas
        stamps = values.cast(pa.timestamp("us", values.type.tz), safe=False).cast(pa.string()).to_pylist()
        return [stamp and datetime.fromisoformat(stamp) for stamp in stamps]
    if pa.types.is_float32(values.type):  # widened directly, 1.9 would become 1.899999976
        values = values.cast(pa.string()).cast(pa.float64())
    if class_names and pa.types.is_integer(values.type):
        names = {-1: None, **dict(enumerate(class_names))}
        return [names.get(index, index) for index in values.to_pylist()]
    return values.to_pylist()


def typed_table(
    wanted: Wanted, header: Sequence[object], rows: Sequence[int], column: Callable[[int], list[object]]
) -> Table:
    """The wanted columns as text. `column` gives the values at a position of the header."""
    names = [as_text(name) for name in header]
    positions = wanted.locate(names)
    cells = {}
    for role, position in positions.items():
        values = column(position)
        kinds = set(map(type, values))
        nested = {kind for kind in kinds if issubclass(kind, Sized) and not issubclass(kind, str | bytes)}
        if nested:
            row = next(row for row, value in zip(rows, values, strict=True) if type(value) in nested)
            raise BenchError(
                f"{wanted.source}, row {row}: {names[position]!r} holds a list or an object. "
                f"Give one {role} in each cell."
            )
        cells[role] = list(map(as_text, values))
    return Table(wanted.source, {role: names[i] for role, i in positions.items()}, rows, cells)

"""Reading the sources that name their columns and type their cells: JSON Lines, Parquet and data frames."""

import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Any

from rca_fab_bench.errors import BenchError
from rca_fab_bench.records.cells import BLOCK_ROWS, Block, Grid, batches
from rca_fab_bench.records.columns import Wanted, fold
from rca_fab_bench.records.sources import File


def open_json_lines(file: File, wanted: Wanted) -> Grid:
    """One object a line. A key that a line lacks is a missing cell, so a first pass collects the keys."""
    decode = json.JSONDecoder(strict=False).decode

    def objects() -> Iterator[tuple[int, dict[str, object]]]:
        with file.text(wanted.encoding) as lines:
            for number, line in enumerate(lines, 1):
                if not line or line.isspace():
                    continue
                try:
                    record = decode(line)
                except (ValueError, RecursionError):
                    record = None
                if not isinstance(record, dict):
                    raise BenchError(
                        f"{wanted.source}, line {number}: not a JSON object. "
                        'JSON Lines has one whole {"column": value, ...} on each line, with no commas between.'
                    )
                yield number, record

    keys: dict[str, object] = {}
    count = 0
    for _, record in objects():
        keys.update(record)
        count += 1
    header = list(keys)
    # Or one line's spelling of a key would decide which cells of the other lines are joined.
    for names in wanted.columns.values():
        for name in names if isinstance(names, list) and len(names) > 1 else ():
            if sum(fold(key) == fold(name) for key in header) > 1:
                raise BenchError(f"{wanted.source} spells the key {name!r} in more than one way. Keep one.")

    def blocks(positions: Sequence[int]) -> Iterator[Block]:
        for batch in batches(objects()):
            rows, records = zip(*batch, strict=True)
            yield rows, [[record.get(header[i]) for record in records] for i in positions]

    return Grid(header, blocks, count)


def open_parquet(file: File, wanted: Wanted) -> Grid:
    """Only the columns that are asked for are unpacked."""
    import pyarrow as pa
    import pyarrow.parquet as pq  # whose `read_table` would import pandas

    @contextlib.contextmanager
    def opened() -> Iterator[Any]:
        try:
            with file.seekable() as content:
                yield pq.ParquetFile(content, buffer_size=1 << 20, pre_buffer=False)
        except pa.ArrowException as error:
            raise BenchError(f"{wanted.source} cannot be read as Parquet: {error}") from error

    with opened() as parquet:
        schema, metadata = parquet.schema_arrow, parquet.metadata
    header = schema.names
    features = (
        json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    )
    classes = [each.get("names") if isinstance(each, dict) else None for each in map(features.get, header)]

    def blocks(positions: Sequence[int]) -> Iterator[Block]:
        # Arrow picks columns by name, which will not do if one occurs twice.
        names = [header[i] for i in positions] if len(set(header)) == len(header) else None
        start = 1
        with opened() as parquet:
            for batch in parquet.iter_batches(BLOCK_ROWS, columns=names, use_threads=False):
                columns = [
                    _arrow_values(batch.column(header[i] if names else i), classes[i]) for i in positions
                ]
                yield range(start, start + len(batch)), columns
                start += len(batch)

    size = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
    types = [pa.string() if names else kind for kind, names in zip(schema.types, classes, strict=True)]
    return Grid(header, blocks, metadata.num_rows, size, types)


def open_dataset(dataset: Any) -> Grid:
    """A `datasets.Dataset`, in its present order."""
    header = dataset.column_names

    def column(i: int) -> list[object]:
        values = dataset.with_format("arrow", columns=[header[i]])[:][0]
        return _arrow_values(values, getattr(dataset.features[header[i]], "names", None))

    return held_grid(header, range(1, len(dataset) + 1), column)


def open_data_frame(frame: Any) -> Grid:
    """A pandas DataFrame. A named index counts as a column."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if levels:
        frame = frame.reset_index(levels)

    def column(i: int) -> list[object]:
        values = frame.iloc[:, i]
        if values.dtype == "float32":  # widened directly, 1.9 would become 1.899999976
            values = values.astype(str).astype(float)
        return values.astype(object).where(values.notna(), None).tolist()

    return held_grid(list(frame.columns), range(1, len(frame) + 1), column)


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


def held_grid(header: Sequence[object], rows: Sequence[int], column: Callable[[int], list[object]]) -> Grid:
    """A table that is in memory. `column` gives the values at a position of the header."""

    def blocks(positions: Sequence[int]) -> Iterator[Block]:
        columns = list(map(column, positions))
        for start in range(0, len(rows), BLOCK_ROWS):
            yield rows[start : start + BLOCK_ROWS], [each[start : start + BLOCK_ROWS] for each in columns]

    return Grid(header, blocks, len(rows))

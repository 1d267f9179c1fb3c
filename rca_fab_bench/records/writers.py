"""Writing a table, a few thousand rows at a time, as CSV, Excel, JSON Lines or Parquet."""

import codecs
import contextlib
import csv
import datetime
import decimal
import io
import json
import math
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import msgspec

from rca_fab_bench.errors import BenchError
from rca_fab_bench.records.cells import as_text
from rca_fab_bench.records.labelled import inert
from rca_fab_bench.records.stream import TableStream

Columns = Sequence[Sequence[Any]]
Added = dict[str, type]  # the columns after a table's own, each of str, int or float
Add = Callable[[Columns], object]
Writer = Callable[[IO[bytes], TableStream, Added], contextlib.AbstractContextManager[Add]]

EXCEL_ROWS, EXCEL_COLUMNS, EXCEL_CHARACTERS = 1_048_576, 16_384, 32_767
_ROW_GROUP_BYTES = 32_000_000


def writer_for(path: Path) -> Writer:
    """The format that the name asks for. It takes the columns of a stream's chunk, and then the added ones."""
    writers: dict[str, Writer] = {".csv": _csv, ".xlsx": _excel, ".jsonl": _json_lines, ".parquet": _parquet}
    if path.suffix.lower() not in writers:
        raise BenchError(f"Cannot tell the format of {path}. End its name with one of: {', '.join(writers)}.")
    return writers[path.suffix.lower()]


@contextlib.contextmanager
def _csv(file: IO[bytes], table: TableStream, added: Added) -> Iterator[Add]:
    def add(columns: Columns) -> None:
        lines = io.StringIO()
        csv.writer(lines).writerows(zip(*map(_csv_cells, columns), strict=True))
        file.write(lines.getvalue().encode(errors="replace"))

    file.write(codecs.BOM_UTF8)  # without which Excel assumes the system's code page
    add([[name] for name in (*table.header, *added)])
    yield add


def _csv_cells(values: Sequence[Any]) -> Sequence[Any]:
    kinds = set(map(type, values))
    if kinds == {float} and not any(map(math.isnan, values)):
        return values
    cells = values if kinds == {str} else list(map(_text, values))
    starts = {cell.lstrip()[:1] for cell in set(cells)}  # Most columns need no closer look.
    return cells if starts.isdisjoint("=+-@") else list(map(inert, cells))


@contextlib.contextmanager
def _excel(file: IO[bytes], table: TableStream, added: Added) -> Iterator[Add]:
    import xlsxwriter

    header, row, cut = [*table.header, *added], 0, 0
    if len(header) > EXCEL_COLUMNS or table.longer_than(EXCEL_ROWS - 1):
        raise BenchError(
            f"An Excel sheet holds {EXCEL_ROWS - 1:,} rows of {EXCEL_COLUMNS:,} columns, and this table is "
            "larger. Write a .csv, .jsonl or .parquet file."
        )

    def put(column: int, value: Any) -> None:
        nonlocal cut
        if isinstance(value, bool):
            sheet.write_boolean(row, column, value)
        elif _is_excel_number(value):
            sheet.write_number(row, column, value)
        elif _is_excel_date(value):
            sheet.write_datetime(row, column, value, dates[type(value)])
        elif whole := _encodable(_text(value)):
            text = whole.encode("utf-16-le")[: 2 * EXCEL_CHARACTERS].decode("utf-16-le", "ignore")
            cut += text != whole
            if text.startswith("<r>"):  # XlsxWriter would copy this into the sheet as XML
                sheet.write_rich_string(row, column, text[0], text[1], text[2:])
            else:
                sheet.write_string(row, column, text)

    def add(columns: Columns) -> None:
        nonlocal row
        for values in zip(*columns, strict=True):
            for column, value in enumerate(values):
                put(column, value)
            row += 1

    with tempfile.TemporaryDirectory() as scratch:
        book = xlsxwriter.Workbook(file, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True})
        sheet = book.add_worksheet()
        forms = {
            datetime.date: "yyyy-mm-dd",
            datetime.datetime: "yyyy-mm-dd hh:mm:ss",
            datetime.time: "hh:mm:ss",
        }
        dates = {kind: book.add_format({"num_format": form}) for kind, form in forms.items()}
        sheet.set_column(0, len(header) - 1, 20)
        sheet.set_row(0, None, book.add_format({"bold": True}))
        sheet.freeze_panes(1, 0)
        with sheet.fh:  # its rows so far, which an error would leave open
            add([[name] for name in header])
            yield add
            sheet.autofilter(0, 0, row - 1, len(header) - 1)
            try:
                book.close()
            except xlsxwriter.exceptions.FileCreateError as error:
                raise error.args[0] from None
    if cut:
        warnings.warn(
            f"Cells cut to Excel's limit of {EXCEL_CHARACTERS:,} characters: {cut:,}.", stacklevel=2
        )


def _is_excel_number(value: object) -> bool:
    """Excel keeps 15 digits, so a longer identifier is written as text."""
    if isinstance(value, decimal.Decimal):
        return value.is_finite() and len(value.as_tuple().digits) <= 15
    return (
        abs(value) < 10**15 if isinstance(value, int) else isinstance(value, float) and math.isfinite(value)
    )


def _is_excel_date(value: object) -> bool:
    """Excel has no time zones, and no day before 1900."""
    plain = type(value) in (datetime.date, datetime.datetime, datetime.time)
    return plain and not getattr(value, "tzinfo", None) and getattr(value, "year", 1900) >= 1900


@contextlib.contextmanager
def _json_lines(file: IO[bytes], table: TableStream, added: Added) -> Iterator[Add]:
    names, encoder = _distinct(table.header, added), msgspec.json.Encoder(enc_hook=_text)

    def add(columns: Columns) -> None:
        records = [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
        try:
            file.write(encoder.encode_lines(records))
        except UnicodeEncodeError:
            file.write(encoder.encode_lines(_encodable(records)))

    yield add


@contextlib.contextmanager
def _parquet(file: IO[bytes], table: TableStream, added: Added) -> Iterator[Add]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    kinds = {str: pa.string(), int: pa.int64(), float: pa.float64()}
    types = [*_arrow_types(table), *(kinds[kind] for kind in added.values())]
    schema, held = pa.schema(zip(_distinct(table.header, added), types, strict=True)), []

    def array(values: Sequence[Any], kind: Any) -> Any:
        if kind == pa.string():
            values = [value if value is None or type(value) is str else _text(value) for value in values]
        try:
            return pa.array(values, kind)
        except UnicodeEncodeError:
            return pa.array(_encodable(list(values)), kind)

    def add(columns: Columns) -> None:
        held.append(pa.table(list(map(array, columns, types)), schema=schema))
        if sum(each.nbytes for each in held) > _ROW_GROUP_BYTES:
            writer.write_table(pa.concat_tables(held))
            held.clear()

    with pq.ParquetWriter(file, schema) as writer:
        yield add
        if held:
            writer.write_table(pa.concat_tables(held))


def _arrow_types(table: TableStream) -> list[Any]:
    """Each column's type. One that the files do not declare is read through, and is text if its values are mixed."""
    import pyarrow as pa

    kinds: dict[int, set[type]] = {i: set() for i, kind in enumerate(table.types) if kind is None}
    largest = dict.fromkeys(kinds, 0)
    for chunk in table if kinds else ():
        for i, found in kinds.items():
            found.update(map(type, chunk.columns[i]))
            if int in found:
                largest[i] = max([largest[i], *(abs(n) for n in chunk.columns[i] if type(n) is int)])
            if datetime.datetime in found and any(getattr(v, "tzinfo", None) for v in chunk.columns[i]):
                found.add(str)
    plain: list[tuple[set[type], Any, int]] = [
        ({bool}, pa.bool_(), 0),
        ({int}, pa.int64(), 2**63 - 1),
        ({int, float}, pa.float64(), 2**53),
        ({datetime.date}, pa.date32(), 0),
        ({datetime.datetime}, pa.timestamp("us"), 0),
    ]

    def inferred(i: int) -> Any:
        found = kinds[i] - {type(None)}
        fitting = (kind for takes, kind, most in plain if found and found <= takes and largest[i] <= most)
        return next(fitting, pa.string())

    return [inferred(i) if kind is None else kind for i, kind in enumerate(table.types)]


def _distinct(header: Sequence[str], added: Iterable[str]) -> list[str]:
    """Names for a format in which each must occur once. A repeat or a blank gets its column's number."""
    names: list[str] = []
    for number, name in enumerate(header, 1):
        if not name or name in names:
            name = name or "column"
            while (name := f"{name}_{number}") in (*header, *names, *added):
                pass
        names.append(name)
    return _encodable([*names, *added])


def _text(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=_text)
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else as_text(value)


def _encodable(value: Any) -> Any:
    """With "?" for half of a surrogate pair, which JSON can hold and UTF-8 cannot."""
    if isinstance(value, list):
        return list(map(_encodable, value))
    if isinstance(value, dict):
        return dict(zip(_encodable(list(value)), _encodable(list(value.values())), strict=True))
    return value.encode(errors="replace").decode() if isinstance(value, str) else value

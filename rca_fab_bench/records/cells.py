"""The cells that every format is read into, and how many of them are too many."""

import bisect
import datetime
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from rca_fab_bench.errors import BenchError

MAX_RECORDS = 2_000_000
MAX_BYTES = 2_000_000_000
BLOCK_ROWS = 5000

Item = TypeVar("Item")
Block = tuple[Sequence[int], list[list[object]]]  # the numbers of some rows, and their values by column


@dataclass(frozen=True)
class Grid:
    """What a format gives: its header as written, and `blocks`, which reads the columns at some positions.

    A format that knows them in advance adds its number of `records`, its unpacked `size` and its Arrow `types`.
    """

    header: Sequence[object]
    blocks: Callable[[Sequence[int]], Iterator[Block]]
    records: int = 0
    size: int = 0
    types: Sequence[Any] = ()


def batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    """Lists of up to `BLOCK_ROWS` items."""
    rest = iter(items)
    while batch := list(itertools.islice(rest, BLOCK_ROWS)):
        yield batch


@dataclass(frozen=True)
class Table:
    """Columns of stripped text by role, with "" where a cell is missing.

    `names` maps each role found to its column's name. `rows` holds each record's number, from 1: the line on
    which it starts in a text file, its row in a sheet, or else its position. `source` names the whole,
    and `files` has the index of each file's first record, with its name.
    """

    source: str
    names: Mapping[str, str]
    rows: Sequence[int] = field(repr=False)
    cells: Mapping[str, list[str]] = field(repr=False)
    files: Sequence[tuple[int, str]] = field(repr=False)

    def __getitem__(self, role: str) -> list[str]:
        return self.cells[role]

    def __contains__(self, role: str) -> bool:
        return role in self.cells

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, index: int) -> str:
        """The place of record `index`, for a message."""
        _, name = self.files[bisect.bisect(self.files, index, key=lambda file: file[0]) - 1]
        return f"{name}, row {self.rows[index]}"


def clean(text: str) -> str:
    """`text` without what a file's route adds: padding, Windows line ends and no-break spaces."""
    if "\r" in text or "\xa0" in text or "\0" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ").replace("\0", "")
    return text.strip()


def as_text(value: object) -> str:
    """A typed cell as a person would write it in a CSV file."""
    if isinstance(value, str):
        return clean(value)
    if value is None:
        return ""
    if isinstance(value, float):
        if value != value:
            return ""
        return str(int(value)) if value.is_integer() else str(value)
    if isinstance(value, datetime.datetime):
        return value.isoformat().removesuffix("T00:00:00")
    if isinstance(value, bytes):
        return clean(value.decode())
    return str(value)


def check_size(source: str, *, records: int = 0, size: int = 0) -> None:
    """Refuse a table of too many records, or of too many bytes once unpacked."""
    if records > MAX_RECORDS or size > MAX_BYTES:
        raise BenchError(
            f"{source} is past the limit of {MAX_RECORDS:,} records or {MAX_BYTES / 1e9:g} GB unpacked. "
            "Use a sample of its records, or drop the columns that are not needed."
        )

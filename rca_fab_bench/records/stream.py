"""Reading a table a few thousand rows at a time, with every row and column as it is."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rca_fab_bench.records.columns import Names, Wanted, fold, text_names
from rca_fab_bench.records.table import open_parts


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of the file `source`, whose numbers there are `rows`.

    `columns` has a list of values for each name in the stream's header: strings from delimited text, Python
    values from a typed format, and None for a null or a column that this file lacks. `cells` has the stripped
    text of each role that the stream found, with "" where it is missing.
    """

    source: str
    rows: Sequence[int] = field(repr=False)
    columns: list[list[object]] = field(repr=False)
    cells: dict[str, list[str]] = field(repr=False)

    @property
    def texts(self) -> list[str]:
        return self.cells["text"]

    def __len__(self) -> int:
        return len(self.rows)


class TableStream:
    """The chunks of anything that `read_table` reads. Every file's header is checked before the first is given.

    `text` names the column or columns of text, if that is not obvious, and `optional` maps further roles to the
    names that they may have. `header` lists all files' columns, matched by name, as they are first written.
    `types` has each one's Arrow type where Parquet files agree on it, and else None. `names` maps the roles
    found to their columns, and `files` lists the files. Only a workbook is held in memory whole.
    """

    def __init__(
        self,
        source: object,
        text: str | Sequence[str] | None = None,
        *,
        optional: Mapping[str, Names] | None = None,
        encoding: str | None = None,
    ) -> None:
        others = dict(optional or {})
        wanted = Wanted({"text": text_names(text), **others}, others, encoding, flags=True, every_row=True)
        self._parts = list(open_parts(source, wanted))
        self.files = [part.wanted.source for part in self._parts]
        self.names = {role: name for part in self._parts[::-1] for role, name in part.names.items()}
        self.header: list[str] = []
        self._places: list[list[int]] = []
        places: dict[tuple[str, int], int] = {}
        types: dict[int, set[Any]] = {}
        for part in self._parts:
            seen: Counter[str] = Counter()
            self._places.append([])
            for i, (name, written) in enumerate(zip(part.header, part.grid.header, strict=True)):
                seen[fold(name)] += 1
                place = places.setdefault((fold(name), seen[fold(name)]), len(places))
                if place == len(self.header):
                    self.header.append(written if isinstance(written, str) else name)
                self._places[-1].append(place)
                types.setdefault(place, set()).add(part.grid.types[i] if part.grid.types else None)
        self.types: list[Any] = [kinds.pop() if len(kinds) == 1 else None for kinds in types.values()]

    def longer_than(self, rows: int) -> bool:
        """Whether there are more than `rows` rows. It reads no further than it must."""
        for part in self._parts:
            for count in [part.grid.records] if part.grid.records else (len(b[0]) for b in part.blocks([0])):
                if (rows := rows - count) < 0:
                    return True
        return False

    def __iter__(self) -> Iterator[Chunk]:
        for part, places in zip(self._parts, self._places, strict=True):
            for rows, values in part.blocks(range(len(places))):
                found, cells = (
                    dict(zip(places, values, strict=True)),
                    part.cells(rows, dict(enumerate(values))),
                )
                columns = [found.get(place) or [None] * len(rows) for place in range(len(self.header))]
                roles = {role: cells.get(role) or [""] * len(rows) for role in self.names}
                yield Chunk(part.wanted.source, rows, columns, roles)

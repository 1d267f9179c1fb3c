"""Reading Excel and OpenDocument workbooks."""

import zipfile

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from rca_fab_bench.errors import BenchError
from rca_fab_bench.records.cells import Grid, as_text, check_size
from rca_fab_bench.records.columns import HEADER_ROWS, Wanted, listing
from rca_fab_bench.records.sources import File
from rca_fab_bench.records.typed import held_grid


def open_workbook(file: File, wanted: Wanted) -> Grid:
    """The table on the one visible sheet that has the wanted columns."""
    merges = file.suffix != ".ods"  # calamine cannot list an OpenDocument sheet's merged cells
    try:
        with file.seekable() as content:
            size = 0
            if zipfile.is_zipfile(content):
                with zipfile.ZipFile(content) as archive:
                    size = sum(part.file_size for part in archive.infolist())
            check_size(wanted.source, size=size)
            content.seek(0)
            with CalamineWorkbook.from_filelike(content) as workbook:
                sheets = [
                    workbook.get_sheet_by_name(sheet.name, load_merged_cells=merges)
                    for sheet in workbook.sheets_metadata
                    if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
                ]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise BenchError(
            f"{wanted.source} cannot be opened as a workbook ({error}). Save it again, without a password."
        ) from error

    tables: dict[str, Grid] = {}
    seen: list[list[str]] = []
    for sheet in sheets:
        head = [list(map(as_text, row)) for row in sheet.to_python(skip_empty_area=False, nrows=HEADER_ROWS)]
        seen += head
        top = wanted.header_at(head)
        if top is not None:
            tables[sheet.name] = _read_sheet(sheet, top, wanted, merges)
    if not tables:
        wanted.locate(wanted.likely_header(seen))  # raises, saying what it lacks
    filled = [name for name, table in tables.items() if table.records]
    if len(filled) > 1:
        raise BenchError(
            f"{wanted.source}: more than one sheet has these columns ({listing(filled)}). "
            "Put the records on one sheet, and hide or delete the others."
        )
    return max(tables.values(), key=lambda table: table.records)


def _read_sheet(sheet: CalamineSheet, top: int, wanted: Wanted, merges: bool) -> Grid:
    check_size(wanted.source, records=sheet.height - 1)
    grid = sheet.to_python(skip_empty_area=False)
    kept = [i for i in range(top + 1, len(grid)) if any(map(as_text, grid[i])) and grid[i] != grid[top]]
    if wanted.every_row and kept:
        kept = list(range(top + 1, kept[-1] + 1))
    # A cell merged down several records shows its value beside each, but stores it in the first alone.
    for (first, column), (last, _) in sheet.merged_cell_ranges if merges else ():
        if top < first < len(grid) and column < len(grid[top]):
            for row in grid[first + 1 : last + 1]:
                row[column] = grid[first][column]
    left = sheet.start[1] if sheet.start else 0  # an empty margin is no column
    return held_grid(
        grid[top][left:], [i + 1 for i in kept], lambda column: [_value(grid[i][left + column]) for i in kept]
    )


def _value(cell: object) -> object:
    """A workbook stores every number as a float, and calamine gives "" for an empty cell."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return int(cell)
    return None if cell == "" else cell

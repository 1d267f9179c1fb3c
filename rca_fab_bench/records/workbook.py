"""Reading Excel and OpenDocument workbooks."""

import zipfile
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from rca_fab_bench.errors import BenchError
from rca_fab_bench.records.cells import Table, as_text, check_size
from rca_fab_bench.records.columns import HEADER_ROWS, Wanted, listing
from rca_fab_bench.records.typed import typed_table


def read_workbook(path: Path, wanted: Wanted) -> Table:
    """The table on the one visible sheet that has the wanted columns."""
    merges = path.suffix.lower() != ".ods"  # calamine cannot list an OpenDocument sheet's merged cells
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                check_size(wanted.source, size=sum(part.file_size for part in archive.infolist()))
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            sheets = [
                workbook.get_sheet_by_name(sheet.name, load_merged_cells=merges)
                for sheet in workbook.sheets_metadata
                if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
            ]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise BenchError(
            f"{wanted.source} cannot be opened as a workbook ({error}). Save it again, without a password."
        ) from error

    tables: dict[str, Table] = {}
    seen: list[list[str]] = []
    for sheet in sheets:
        head = [list(map(as_text, row)) for row in sheet.to_python(skip_empty_area=False, nrows=HEADER_ROWS)]
        seen += head
        top = next((i for i, row in enumerate(head) if wanted.is_header(row)), None)
        if top is not None:
            tables[sheet.name] = _read_sheet(sheet, top, head[top], wanted, merges)
    if not tables:
        wanted.locate(wanted.likely_header(seen))  # raises, saying what it lacks
    filled = [name for name, table in tables.items() if len(table)]
    if len(filled) > 1:
        raise BenchError(
            f"{wanted.source}: more than one sheet has these columns ({listing(filled)}). "
            "Put the records on one sheet, and hide or delete the others."
        )
    return max(tables.values(), key=len)


def _read_sheet(sheet: CalamineSheet, top: int, header: list[str], wanted: Wanted, merges: bool) -> Table:
    check_size(wanted.source, records=sheet.height - 1)
    grid = sheet.to_python(skip_empty_area=False)
    kept = [i for i in range(top + 1, len(grid)) if any(map(as_text, grid[i])) and grid[i] != grid[top]]
    # A cell merged down several records shows its value beside each, but stores it in the first alone.
    for (first, column), (last, _) in sheet.merged_cell_ranges if merges else ():
        if top < first < len(grid) and column < len(header):
            for row in grid[first + 1 : last + 1]:
                row[column] = grid[first][column]
    return typed_table(wanted, header, [i + 1 for i in kept], lambda column: [grid[i][column] for i in kept])

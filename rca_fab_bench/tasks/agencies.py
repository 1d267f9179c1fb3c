"""Reading the agencies' files: each reader gives the (site, cause, text) of a file's rows, as they stand."""

import csv
import hashlib
import html
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping

from python_calamine import CalamineWorkbook

from rca_fab_bench.records.cells import as_text

Rows = Iterator[tuple[str, str, str]]

_CELL_WIDTH = 100
_NO_PART_OF_A_NAME = re.compile(
    r"\b(the|and|inc|incorporated|corp|corporation|co|company|llc|lp|ltd|limited|plc|gmbh|ag|ab|as|sa|nv|bv|usa?)\b"
)


def rail(name: str, content: bytes, firms: Mapping[str, str]) -> Rows:
    # The other rows are further reports of the same accidents.
    rows = [row for row in _csv(content.decode("mac_roman")) if row["JOINTCD"] == "1"]
    narratives = [[cell for number in range(1, 16) if (cell := row[f"NARR{number}"].strip())] for row in rows]
    words = Counter(word.strip(".,") for cells in narratives for cell in cells for word in cell.split()[1:-1])
    for row, cells in zip(rows, narratives, strict=True):
        rest = (_seam(before, after, words) + after for before, after in itertools.pairwise(cells))
        yield row["RAILROAD"], row["CAUSE"][:1], "".join([*cells[:1], *rest])


def _seam(before: str, after: str, words: Counter[str]) -> str:
    """What stood between two cells of a narrative, which was cut every 100 characters and then trimmed.

    So a short cell lost a space at one of its ends. The file's other `words` tell whether it was this one.
    """
    left, right = before.split()[-1], after.split()[0]
    joined, *halves = (words[word.strip(".,")] for word in (left + right, left, right))
    short = [len(cell.replace("''", "'")) < _CELL_WIDTH for cell in (before, after)]
    return " " if (any(short) and joined < min(halves)) or (short[0] and not joined) else ""


def pipelines(name: str, content: bytes, firms: Mapping[str, str]) -> Rows:
    for row in _csv(content.decode("utf-8-sig")) if name.endswith(".csv") else _sheet(content, 1):
        yield f"operator-{row['OPERATOR_ID']}", row["MAP_CAUSE"], row["NARRATIVE"]


def devices(name: str, content: bytes, firms: Mapping[str, str]) -> Rows:
    for row in _sheet(content, 0):
        yield (
            firm(row["Recalling Manufacturer"], firms),
            row["FDA Determined Cause"],
            row["Reason for Recall"],
        )


def firm(spelling: str, firms: Mapping[str, str]) -> str:
    """The firm in `firms` whose pattern starts this name, or else a code for the name's first two words.

    A code, because a small firm may bear its owner's name.
    """
    plain = re.sub(r"[-.']", "", html.unescape(spelling).lower())
    words = re.findall(r"[a-z0-9]+", _NO_PART_OF_A_NAME.sub("", plain))
    name = " ".join(words)
    known = (known for known, pattern in firms.items() if re.match(rf"(?:{pattern})\b", name))
    return next(known, f"firm-{hashlib.sha256(''.join(words[:2]).encode()).hexdigest()[:8]}")


def _csv(text: str) -> Iterator[dict[str, str]]:
    return csv.DictReader(io.StringIO(text, newline=""))


def _sheet(content: bytes, index: int) -> Iterator[dict[str, str]]:
    sheet = CalamineWorkbook.from_filelike(io.BytesIO(content)).get_sheet_by_index(
        index, load_merged_cells=False
    )
    header, *rows = sheet.to_python()
    return (dict(zip(map(str, header), map(as_text, row), strict=True)) for row in rows)

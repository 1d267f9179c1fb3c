import csv
import datetime
import json
import subprocess
import sys

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rca_fab_bench import BenchError
from rca_fab_bench.records import cells
from rca_fab_bench.records.table import read_table

COLUMNS = {"text": ("text", "description"), "label": "Root Cause", "site": ("site", "fab")}
HEADER = ["Description", "Root Cause", "Fab"]
RECORDS = [['Haze, 5 µm; "high"', "etch", "NA"], ["two\nlines", "cmp", "007"], ["plain", "", "B"]]
EXPECTED = dict(zip(COLUMNS, map(list, zip(*RECORDS, strict=True)), strict=True))
CLEAN = 'Description,Root Cause,Fab\n"Haze, 5 µm; ""high""",etch,NA\n"two\nlines",cmp,007\nplain,,B\n'


@pytest.fixture
def read(tmp_path):
    def read(content, columns=COLUMNS, optional=(), name="in.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, columns, optional)

    return read


def save_csv(path, rows, **options):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, **options).writerows(rows)
    return path


def save_workbook(path, merge=None, hidden=(), **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
        if merge:
            sheet.merge_cells(merge)
    book.save(path)
    return path


def test_clean_file(read):
    table = read(CLEAN, {**COLUMNS, "date": ("date",)}, ["date"])
    assert table.cells == EXPECTED
    assert table.names == dict(zip(COLUMNS, HEADER, strict=True))
    assert table.rows == [2, 3, 5]
    assert "site" in table and "date" not in table
    assert table.where(2).endswith("in.csv, row 5")


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        "Weekly report, fab 3, all tools, draft\n\nFab,,\n" + CLEAN,
        CLEAN.replace("plain", "\n,,\n  \nplain") + "\n\n",
        CLEAN.replace("Description,Root Cause,Fab", " DESCRIPTION , root_cause,fab"),
        CLEAN.replace("5 µm", "5\xa0µm").replace("plain", " plain\0"),
        CLEAN.replace("plain", "Description,Root Cause,Fab\nplain"),
        CLEAN.replace("Fab\n", "Fab,\n"),
        CLEAN.replace("NA\n", "NA,\n").replace("007\n", "007,\n").replace("B\n", "B,\n"),
    ],
)
def test_untidy_csv_reads_as_the_clean_one(read, content):
    assert read(content, name="IN.CSV").cells == EXPECTED


cell = st.text(st.sampled_from('ab é光,;|"\n'), max_size=8).map(lambda text: f"x{text}".strip())


@settings(max_examples=80, derandomize=True, deadline=None)
@given(st.lists(st.tuples(cell, cell, cell), max_size=5), st.sampled_from(",;\t|"), st.integers(0, 3))
def test_whatever_the_csv_module_writes_is_read_back(tmp_path_factory, records, delimiter, titles):
    rows = [["A title, with; marks"]] * titles + [HEADER, *records]
    table = read_table(
        save_csv(tmp_path_factory.getbasetemp() / "any.csv", rows, delimiter=delimiter), COLUMNS
    )
    assert list(zip(*table.cells.values(), strict=True)) == records


def test_a_very_long_cell_is_read_and_the_csv_module_left_as_it_was(read):
    before = csv.field_size_limit()
    assert read(f"text\n{'a' * 200_000}\n", {"text": "text"})["text"] == ["a" * 200_000]
    assert csv.field_size_limit() == before


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ("a,b,c\nhaze, heavy,etch,A\n", "line 3: the header has 3 cells and this has 4"),
        ("a,b,c\nhaze, heavy,etch,\n", "line 3: .* has 4"),
        ("haze, heavy,etch,\na,b,c\n", "line 2: .* has 4"),
        ("haze, heavy,etch,A\n", "line 2: .* has 4"),
        ("haze,A\na,b,c\n", "line 2: .* has 2"),
        ('a,b,c\n"haze,etch,A\nd,e,f\n', "line 3: a double quote"),
        ('"haze,etch,A\n"d",e,f\n', "line 2: a double quote"),
    ],
)
def test_broken_records_are_refused_by_line(read, records, message):
    with pytest.raises(BenchError, match=message):
        read("text,root cause,fab\n" + records)


def test_stray_quotes_in_unquoted_tsv_do_not_swallow_records(read):
    with pytest.raises(BenchError, match="line 2: a double quote"):
        read('text\troot cause\tfab\n"haze\tetch\tA\nwafer of 12"\tcmp\tB\n')


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
@pytest.mark.parametrize(
    ("name", "content"), [("in.csv", "text\ncafé au lait\n"), ("in.jsonl", '{"text": "café au lait"}\n')]
)
def test_other_encodings_are_named(read, encoding, name, content):
    with pytest.raises(BenchError, match=r"not UTF-8.*Save it again"):
        read(content.encode(encoding), {"text": "text"}, name=name)


def test_missing_columns_list_those_found(read):
    with pytest.raises(
        BenchError, match=r"no text column.*no site column.*found: 'Notes', 'Root Cause', 'At'"
    ):
        read("Export\nNotes;Root Cause;At\na, b, c, d, e;f;g\n")
    with pytest.raises(BenchError, match=r"found: 'A', 'B'\.$"):
        read("Export\nA;B\na, b, c, d;e\nf;g\n")


def test_ambiguous_columns(read):
    names = {"text": ("text", "description", "report")}
    with pytest.raises(BenchError, match=r"could be the text \('Report', 'Description'\)"):
        read("Report,Description\na,b\n", names)
    with pytest.raises(BenchError, match="more than one column"):
        read("text,text\na,b\n", names)
    assert read("Report,Text\na,b\n", names)["text"] == ["b"]
    assert read("Report,Description\na,b\n", {**names, "id": "report"})["text"] == ["b"]
    assert read("label,Label\na,b\n", {"label": "Label"})["label"] == ["b"]


def test_every_format_agrees(tmp_path):
    import datasets

    frame = pd.DataFrame(RECORDS, columns=HEADER).replace("", None)
    frame.to_json(tmp_path / "in.jsonl", orient="records", lines=True)
    frame.to_parquet(tmp_path / "in.parquet")
    rows = [[], [None, "Export"], [None, *HEADER], [], *([None, *record] for record in RECORDS)]
    workbook = save_workbook(tmp_path / "in.XLSX", notes=[["Read me"]], old=rows, data=rows, hidden=["old"])
    sources = [
        frame,
        frame.set_index("Fab"),
        datasets.Dataset.from_pandas(frame[::-1], preserve_index=False).select([2, 1, 0]),
        str(tmp_path / "in.jsonl"),
        tmp_path / "in.parquet",
        save_csv(tmp_path / "in.tsv", [HEADER, *RECORDS], delimiter="\t"),
        workbook,
    ]
    for source in sources:
        assert read_table(source, COLUMNS).cells == EXPECTED
    assert read_table(workbook, COLUMNS).rows == [5, 6, 7]


def test_typed_cells_become_what_a_person_would_write(tmp_path):
    days = [datetime.datetime(2024, 3, 1), datetime.datetime(2024, 3, 1, 9, 30), None]
    expected = {
        "n": ["3", "1.9", ""],
        "day": ["2024-03-01", "2024-03-01T09:30:00", ""],
        "id": ["1", "2", "3"],
    }
    frame = pd.DataFrame({"n": [3.0, 1.9, None], "day": days, "id": [1, 2, 3]})
    frame.to_excel(tmp_path / "in.xlsx", index=False)
    frame = frame.astype({"n": "float32", "day": "datetime64[ns]"})
    frame.to_parquet(tmp_path / "in.parquet")
    for source in frame, tmp_path / "in.xlsx", tmp_path / "in.parquet":
        assert read_table(source, {name: name for name in expected}).cells == expected


def test_class_labels_are_read_as_names(tmp_path):
    import datasets

    features = datasets.Features(label=datasets.ClassLabel(names=["etch", "cmp"]))
    dataset = datasets.Dataset.from_dict({"label": [1, -1, 0]}, features)
    dataset.to_parquet(tmp_path / "in.parquet")
    for source in dataset, tmp_path / "in.parquet":
        assert read_table(source, {"label": "label"})["label"] == ["cmp", "", "etch"]
    with pytest.raises(BenchError, match="one split"):
        read_table(datasets.DatasetDict(train=dataset), {"label": "label"})


def test_merged_cells_hold_for_each_of_their_records(tmp_path):
    rows = [HEADER, ["a", "etch", "A"], ["b", "cmp"], ["c", "cmp"]]
    path = save_workbook(tmp_path / "in.xlsx", merge="C2:C3", data=rows)
    assert read_table(path, COLUMNS)["site"] == ["A", "A", ""]


def test_no_sheet_is_dropped_silently(tmp_path):
    path = save_workbook(tmp_path / "in.xlsx", north=[HEADER, *RECORDS], south=[HEADER, *RECORDS])
    with pytest.raises(BenchError, match="'north', 'south'"):
        read_table(path, COLUMNS)
    with pytest.raises(BenchError, match="Columns found: 'Description', 'Root Cause', 'Fab'"):
        read_table(path, {"id": "id"})


def test_json_lines(read):
    table = read('{"a": 3.0}\n\n{"a": NaN, "b": "x"}\n', {"a": "a", "b": "b"}, name="in.jsonl")
    assert (table.cells, table.rows) == ({"a": ["3", ""], "b": ["", "x"]}, [1, 3])
    with pytest.raises(BenchError, match="line 2: not a JSON object"):
        read('{"a": 1}\n{"a": \n', {"a": "a"}, name="in.jsonl")
    with pytest.raises(BenchError, match="row 2: 'a' holds a list"):
        read('{"a": 1}\n{"a": [0.2, 0.8]}\n', {"a": "a"}, name="in.jsonl")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.csv", "", "is empty"),
        ("in.csv", "\n\n", "Columns found: none"),
        ("in.pdf", CLEAN, "not a table file"),
        ("in.xlsx", CLEAN, "cannot be opened as a workbook"),
        ("in.parquet", CLEAN, "cannot be read as Parquet"),
    ],
)
def test_unreadable_files(read, name, content, message):
    with pytest.raises(BenchError, match=message):
        read(content, name=name)


def test_a_missing_file(tmp_path):
    with pytest.raises(BenchError, match=r"Cannot read .*absent\.csv"):
        read_table(tmp_path / "absent.csv", COLUMNS)


def test_size_limits(tmp_path, read, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(cells.MAX_BYTES + 1)  # sparse
    with pytest.raises(BenchError, match="past the limit"):
        read_table(tmp_path / "huge.csv", COLUMNS)
    pq.write_table(pa.table({"a": pa.nulls(cells.MAX_RECORDS + 1)}), tmp_path / "long.parquet")
    with pytest.raises(BenchError, match="past the limit of 2,000,000 records"):
        read_table(tmp_path / "long.parquet", {"a": "a"})
    monkeypatch.setattr(cells, "MAX_RECORDS", 2)
    with pytest.raises(BenchError, match="past the limit"):
        read(CLEAN)


def test_reading_imports_only_what_the_format_needs(tmp_path):
    (tmp_path / "in.csv").write_text("a\n1\n")
    (tmp_path / "in.jsonl").write_text(json.dumps({"a": 1}))
    pq.write_table(pa.table({"a": pa.array([0], pa.timestamp("ns", "UTC"))}), tmp_path / "in.parquet")
    script = """
import sys
from rca_fab_bench.records.table import read_table
for suffix in "csv", "jsonl", "parquet":
    print(*read_table("in." + suffix, {"a": "a"})["a"], *{"torch", "pandas", "pyarrow"} & set(sys.modules))
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.splitlines() == ["1", "1", "1970-01-01T00:00:00+00:00 pyarrow"]

"""Tables that are written keep every row, column and cell, and never cost the user a file."""

import csv
import datetime
import json

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from python_calamine import CalamineWorkbook

from rca_fab_bench import BenchError
from rca_fab_bench.files import OutputFile
from rca_fab_bench.records import cells, writers
from rca_fab_bench.records.stream import TableStream

TEXTS = [
    "=1+1",
    "007",
    "1-2",
    "-5",
    "@x",
    "{=A1}",
    "http://a.b",
    'a,"b"\nc',
    " 汚染 ",
    "<r>a</r>",
    "_x0041_",
    "a\x07b",
]


def rewrite(source, path):
    table = TableStream(source)
    with OutputFile(path).writing() as file, writers.writer_for(path)(file, table, {"n": int}) as add:
        for chunk in table:
            add([*chunk.columns, list(chunk.rows)])
    return path


def json_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read(path):
    if path.suffix == ".xlsx":
        return CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()
    if path.suffix == ".csv":
        with path.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.reader(file))
    if path.suffix == ".parquet":
        records = pq.read_table(path).to_pylist()
    else:
        records = list(map(json.loads, path.read_bytes().splitlines()))
    return [list(records[0]), *(list(record.values()) for record in records)]


@pytest.mark.parametrize("suffix", [".xlsx", ".jsonl", ".parquet"])
def test_text_comes_back_as_it_was(tmp_path, suffix):
    path = rewrite(pd.DataFrame({"text": TEXTS}), tmp_path / f"out{suffix}")
    assert read(path) == [["text", "n"], *([text, n] for n, text in enumerate(TEXTS, 1))]


def test_csv_is_marked_as_utf_8_and_holds_no_formula(tmp_path):
    path = rewrite(pd.DataFrame({"text": TEXTS, "=A1": -1.5}), tmp_path / "out.csv")
    header, *rows = read(path)
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")
    assert header == ["text", "'=A1", "n"]
    assert [row[:2] for row in rows] == [[f"'{t}" if t in ("=1+1", "@x") else t, "-1.5"] for t in TEXTS]


def test_excel_keeps_types_and_cuts_only_what_it_cannot_hold(tmp_path):
    day, old = datetime.date(2024, 2, 1), datetime.date(1850, 1, 1)
    frame = pd.DataFrame({"text": ["=A1", "a" * 32_766 + "😀"], "day": [day, old], "lot": [7, 10**17 + 1]})
    with pytest.warns(UserWarning, match="32,767 characters: 1"):
        sheet = openpyxl.load_workbook(rewrite(frame, tmp_path / "out.xlsx")).active
    assert [cell.data_type for cell in sheet[2]] == ["s", "d", "n", "n"]
    assert [cell.value for cell in sheet[3]] == ["a" * 32_766, "1850-01-01", "100000000000000001", 2]


def test_too_many_rows_for_excel_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(writers, "EXCEL_ROWS", 3)
    (source := tmp_path / "in.csv").write_text("text\na\nb\n")
    assert len(read(rewrite(source, tmp_path / "fits.xlsx"))) == 3
    source.write_text("text\na\nb\nc\n")
    with pytest.raises(BenchError, match="holds 2 rows"):
        rewrite(source, tmp_path / "out.xlsx")
    assert {path.name for path in tmp_path.iterdir()} == {"in.csv", "fits.xlsx"}


def test_parquet_types_fit_every_chunk(tmp_path, monkeypatch):
    monkeypatch.setattr(cells, "BLOCK_ROWS", 1)
    first = {"text": "a", "late": None, "number": 1, "mixed": 1, "huge": 1, "nested": [1]}
    second = {"text": "b", "late": 2, "number": 1.5, "mixed": "x", "huge": 2**70, "nested": {"é": 1}}
    path = rewrite(json_lines(tmp_path / "in.jsonl", [first, second]), tmp_path / "out.parquet")
    assert read(path)[1:] == [
        ["a", None, 1, "1", "1", "[1]", 1],
        ["b", 2, 1.5, "x", str(2**70), '{"é": 1}', 2],
    ]


def test_parquet_keeps_the_types_of_parquet(tmp_path):
    stamps = pa.array([datetime.datetime(2024, 1, 2, 3)], pa.timestamp("ms", "Asia/Tokyo"))
    table = pa.table({"text": ["a"], "at": stamps, "tags": [[1, 2]], "x": pa.array([1.9], pa.float32())})
    pq.write_table(table, tmp_path / "in.parquet")
    assert (
        pq.read_table(rewrite(tmp_path / "in.parquet", tmp_path / "out.parquet")).drop_columns("n") == table
    )


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_repeated_and_blank_names_lose_no_column(tmp_path, suffix):
    (tmp_path / "in.csv").write_text("text,a,a,,a_3\nt,1,2,3,4\n")
    assert read(rewrite(tmp_path / "in.csv", tmp_path / f"out{suffix}")) == [
        ["text", "a", "a_3_3", "column_4", "a_3", "n"],
        ["t", "1", "2", "3", "4", 2],
    ]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".jsonl", ".parquet"])
def test_half_an_emoji_stops_nothing(tmp_path, suffix):
    source = json_lines(tmp_path / "in.jsonl", [{"text": "cut \ud83d"}])
    assert read(rewrite(source, tmp_path / f"out{suffix}"))[1][0] == "cut ?"


def write(file, content):
    file.check()
    with file.writing() as draft:
        draft.write(content)


def test_only_our_unchanged_file_is_replaced_unasked(tmp_path):
    path = tmp_path / "out.csv"
    write(OutputFile(path), b"first")
    write(OutputFile(path), b"second")
    (tmp_path / "copy.csv").write_bytes(b"second")
    path.write_bytes(b"edited")
    for name in ("out.csv", "copy.csv"):
        with pytest.raises(BenchError, match="--overwrite"):
            write(OutputFile(tmp_path / name), b"third")
    write(OutputFile(path, overwrite=True), b"fourth")
    assert {p.name: p.read_bytes() for p in tmp_path.iterdir()} == {
        "out.csv": b"fourth",
        "copy.csv": b"second",
    }


def test_a_file_saved_meanwhile_is_kept(tmp_path):
    path = tmp_path / "out.csv"
    with pytest.raises(BenchError, match="in the way"), OutputFile(path).writing():
        path.write_bytes(b"mine")
    assert {p.name: p.read_bytes() for p in tmp_path.iterdir()} == {"out.csv": b"mine"}

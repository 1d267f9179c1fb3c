"""Exports as they come: several files, archives, encodings and split texts; and the private and streaming readers."""

import csv
import datetime
import gzip
import io
import json
import subprocess
import sys
import tracemalloc
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rca_fab_bench import BenchError
from rca_fab_bench.records import cells
from rca_fab_bench.records.dates import read_days
from rca_fab_bench.records.own import read_records
from rca_fab_bench.records.private import read_private_records
from rca_fab_bench.records.stream import TableStream
from rca_fab_bench.records.table import read_table

HEADER = ["text", "label", "site"]
ROWS = [[f"café report {i}", "ab"[i % 2], "pqr"[i % 3]] for i in range(36)]
COLUMNS = {name: name for name in HEADER}


def as_csv(*rows, encoding="utf-8"):
    content = io.StringIO()
    csv.writer(content).writerows(rows)
    return content.getvalue().encode(encoding)


def as_workbook(*rows):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(content)
    return content.getvalue()


def as_zip(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


@pytest.fixture
def put(tmp_path):
    def put(name, content):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return put


def triples(records):
    each = zip(records.texts, records.labels, records.sites, strict=True)
    return [[text, records.label_names[label], records.site_names[site]] for text, label, site in each]


def test_files_a_folder_and_an_archive_are_one_table(put, tmp_path):
    years = {
        "y/2021.csv": as_csv(HEADER, *ROWS[:9]),
        "y/2022.CSV.GZ": gzip.compress(as_csv(["SITE", "Label", "Text"], *(row[::-1] for row in ROWS[9:18]))),
        "y/2023.xlsx": as_workbook(["more", *HEADER], *([1, *row] for row in ROWS[18:27])),
        "y/late/2024.parquet": pd.DataFrame(ROWS[27:], columns=HEADER).to_parquet(),
    }
    litter = ["y/.old.csv", "y/~$2023.xlsx", "y/__MACOSX/2021.csv", "y/.git/a.csv", "y/README.txt", "y/a.pdf"]
    everything = dict.fromkeys(litter, b"\0") | dict(reversed(years.items()))
    paths = {name: put(name, content) for name, content in everything.items()}
    for source in [paths[name] for name in years], tmp_path / "y", put("y.zip", as_zip(everything)):
        table = read_table(source, COLUMNS)
        assert list(map(list, zip(*table.cells.values(), strict=True))) == ROWS
        assert table.where(9).endswith("2022.CSV.GZ, row 2")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("b.csv", b"text,site\nx,p\n", r"b\.csv: no label column.*found: 'text', 'site'"),
        ("b.csv", b"text,label\nx,a\n", r"a\.csv has the site in 'site', but .*b\.csv has no site column"),
        ("b.csv", b"text,class,site\nx,a,p\n", r"b\.csv has the label in 'class'"),
        ("a.csv", as_csv(HEADER, *ROWS), "given twice"),
        ("b.zip", as_zip({"a.pdf": b"x"}), "holds no table file"),
        ("b.zip", as_zip({"c.zip": b"x"}), "another archive"),
        ("b.zip", b"not one", r"Cannot read .*b\.zip"),
        ("b.csv.gz", gzip.compress(as_csv(HEADER, *ROWS))[:-20], r"Cannot read .*b\.csv\.gz"),
    ],
    ids=range(8),
)
def test_the_file_at_fault_is_named(put, name, content, message):
    with pytest.raises(BenchError, match=message):
        read_records([put("a.csv", as_csv(HEADER, *ROWS)), put(name, content)], training=True)


def test_size_limits_hold_for_archives_and_for_files_together(put, monkeypatch):
    content = as_csv(HEADER, *ROWS)
    monkeypatch.setattr(cells, "MAX_BYTES", len(content) + 1)
    two = [put("a.csv", content), put("b.csv", content)]
    packed = {
        "a.csv.gz": gzip.compress(content * 2),
        "a.zip": as_zip({"a.csv": content, "b.csv": content}),
        "b.zip": as_zip({"a.csv.gz": gzip.compress(content * 2)}),
    }
    for source in two, *(put(*each) for each in packed.items()):
        with pytest.raises(BenchError, match="past the limit"):
            read_table(source, COLUMNS)
    assert sum(map(len, TableStream(two))) == 72


@pytest.mark.parametrize("encoding", ["windows-1252", "utf-16", "utf-16-be", "gb18030"])
def test_another_encoding_is_asked_for_and_read(put, encoding):
    path = put("a.csv", as_csv(HEADER, *ROWS, encoding=encoding))
    with pytest.raises(BenchError, match="--encoding"):
        read_records(path)
    assert sorted(triples(read_records(path, encoding=encoding))) == sorted(ROWS)
    for wrong in "klingon", "hex":
        with pytest.raises(BenchError, match="is no encoding"):
            read_records(path, encoding=wrong)


@pytest.mark.parametrize("width", [20, 25, 32, 100])
def test_a_narrative_cut_at_a_fixed_width_is_whole_again(put, width):
    story = (
        "the crew shoved four cars past a stop signal and over the derail at the north end of the yard " * 3
    )
    stories = [story[start : start + 3 * width - 5].strip() for start in range(20)]
    pieces = [[each[width * i : width * (i + 1)] for i in range(4)] for each in stories]
    names = ["NARR1", "NARR2", "NARR3", "NARR4"]
    assert read_table(put("a.csv", as_csv(names, *pieces)), {"text": names})["text"] == stories


def test_separate_fields_are_joined_with_a_space_in_the_order_given(put):
    path = put("a.csv", b"N1,N2,Found,Done,Done\nstop signal,moved,twenty letters found,fixed,\n,x,,a,b\n")
    assert read_table(path, {"text": ["n2", "n1"]})["text"] == ["moved stop signal", "x"]
    assert read_table(path, {"text": ["Found", "Done"]})["text"] == ["twenty letters found fixed", "a b"]
    with pytest.raises(BenchError, match=r"no text column \(looked for 'N3'\)"):
        read_table(path, {"text": ["N1", "N3"]})


def test_a_header_that_occurs_twice_is_joined(put):
    path = put(
        "a.csv", as_csv(["Report 1", "Report 2"], ["Story", "Story", *HEADER[1:]], *(["x", *r] for r in ROWS))
    )
    assert sorted(read_records(path, "Story").texts) == sorted(f"x {row[0]}" for row in ROWS)


def test_a_loose_label_name_is_not_taken_beside_a_likelier_one():
    frame = pd.DataFrame(ROWS, columns=["text", "Class", "site"])
    assert read_records(frame).columns["label"] == "Class"
    frame["Determined Cause"] = list("xyz") * 12
    with pytest.raises(BenchError, match=r"'Class', 'Determined Cause'\); choose with --label"):
        read_records(frame)
    assert read_records(frame, label="determined cause").label_names == ("x", "y", "z")
    assert read_records(frame.rename(columns={"Class": "Root Cause"})).label_names == ("a", "b")


def test_years_alone_are_dates_but_not_among_full_ones():
    assert read_days(["2020", "2021.0", "2022年"], str) == [
        datetime.date(year, 1, 1).toordinal() for year in (2020, 2021, 2022)
    ]
    with pytest.raises(BenchError, match="1: this is not a date"):
        read_days(["2020-06-01", "2020"], str)
    with pytest.raises(BenchError, match="2: most dates are years alone"):
        read_days(["2020", "2021", "0013"], str)


def test_a_long_tail_of_sites_is_read_but_identifiers_are_not():
    tail = [[f"other {i}", "a", f"firm {i}"] for i in range(1001)]
    assert len(read_records(pd.DataFrame(ROWS + tail, columns=HEADER)).site_names) == 1004
    with pytest.raises(BenchError, match="free text or identifiers"):
        read_records(pd.DataFrame(ROWS[:3] + tail, columns=HEADER))


def test_training_needs_no_site_and_takes_up_to_100_labels():
    frame = pd.DataFrame(ROWS, columns=HEADER)
    assert read_records(frame, training=True).site_names == ("p", "q", "r")
    assert read_records(frame, site="", training=True).site_names == ("all",)
    assert read_records(frame[["text", "label"]], training=True).site_rows == [slice(0, 36)]
    with pytest.raises(BenchError, match="no site column"):
        read_records(frame, site="plant", training=True)
    many = pd.DataFrame({"text": [f"report {i}" for i in range(303)], "label": list(range(101)) * 3})
    assert len(read_records(many[many.label > 0], training=True).label_names) == 100
    with pytest.raises(BenchError, match="the limit is 100"):
        read_records(many, training=True)


row = st.tuples(
    st.sampled_from(["leak", "LEAK", "twenty letters cut h", "a"]),
    st.sampled_from(["", "ere", "leak"]),
    st.sampled_from(["a", "A.", "b"]),
    st.sampled_from(["p", "P ", "q", "leak"]),
)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(row, min_size=1, max_size=8))
def test_a_private_record_depends_on_its_own_row_alone(tmp_path_factory, rows):
    def read(*rows):
        path = tmp_path_factory.getbasetemp() / "private.csv"
        path.write_bytes(as_csv(["n1", "n2", "label", "site"], *rows))
        records = read_private_records(path, ["b", "a", "unused"], ["n1", "n2"])
        assert records.label_names == ("b", "a", "unused") and len(set(records.groups)) == len(rows)
        return triples(records)

    # So changing, adding or removing one row changes that record and no other, nor their order.
    assert read(*rows) == sorted((read(each)[0] for each in rows), key=lambda record: record[2])


@pytest.mark.parametrize(
    ("row", "labels", "message"),
    [
        (["x", "c", "p"], "ab", "row 3: 'c' is not a label"),
        (["x", "1", "p"], "ab", "row 3: '1' is not a label"),
        (["x", "", "p"], "ab", "row 3: the label is missing"),
        (["\u200b", "a", "p"], "ab", "row 3: the text is missing"),
        (["x", "a", ""], "ab", "row 3: the site is missing"),
        (["x", "a", "p"], "aA", "given twice"),
        (["x", "a", "p"], "a", "2 to 100 labels"),
    ],
)
def test_private_reading_refuses_what_it_cannot_use(put, row, labels, message):
    with pytest.raises(BenchError, match=message):
        read_private_records(put("a.csv", as_csv(HEADER, ROWS[0], row)), list(labels))


def streamed(stream):
    return [list(row) for chunk in stream for row in zip(*chunk.columns, strict=True)]


def test_a_stream_keeps_every_row_and_column_as_it_is(put, monkeypatch):
    monkeypatch.setattr(cells, "BLOCK_ROWS", 2)
    header = ["", "Lot", " Text ", "Lot"]
    rows = [["0", "007", " padded, ", "NA"], ["", "", "", ""], ["2", "1.50", "two\r\nlines", "=1"], header]
    stream = TableStream(put("a.csv", b"A title\n" + as_csv(header, *rows)))
    assert (stream.header, streamed(stream)) == (header, rows)
    assert [chunk.texts for chunk in stream] == [["padded,", ""], ["two\nlines", "Text"]]
    assert streamed(TableStream(put("one.csv", b"text\na\n\nb\n"))) == [["a"], [""], ["b"]]


def test_a_title_that_could_name_the_text_is_not_the_header(put):
    rows = [["Report"], [], ["id", "Description"], ["a", "leak"]]
    for path in put("a.csv", as_csv(*rows)), put("a.xlsx", as_workbook(*rows)):
        assert streamed(TableStream(path)) == [["a", "leak"]]


def test_a_stream_of_typed_files_matches_their_columns_by_name(put):
    lines = [{"id": "007", "text": "a"}, {}, {"text": "b", "tags": [1]}]
    paths = [
        put("a.jsonl", "\n".join(map(json.dumps, lines)).encode()),
        put("b.xlsx", as_workbook(["Text", "Cause", "ID"], ["c", "x", "007"], [], ["d", None, 7])),
        put("c.parquet", pd.DataFrame({"text": ["e"], "n": [1.5]}).to_parquet()),
    ]
    stream = TableStream(paths, optional={"label": ("label", "cause"), "site": "site"})
    assert stream.header == ["id", "text", "tags", "Cause", "n"]
    assert streamed(stream) == [
        ["007", "a", None, None, None],
        [None] * 5,
        [None, "b", [1], None, None],
        ["007", "c", None, "x", None],
        [None] * 5,
        [7, "d", None, None, None],
        [None, "e", None, None, 1.5],
    ]
    assert [chunk.cells["label"] for chunk in stream] == [["", "", ""], ["x", "", ""], [""]]
    assert stream.types == [None, None, None, None, pa.float64()] and "site" not in stream.names


@pytest.mark.parametrize(("name", "line"), [("a.csv", "{}\n"), ("a.jsonl", '{{"text": "{}"}}\n')])
def test_a_stream_holds_one_chunk_at_a_time(put, monkeypatch, name, line):
    monkeypatch.setattr(cells, "BLOCK_ROWS", 10)
    path = put(name, (line.format("text") + line.format("x" * 2000) * 3000).encode())
    tracemalloc.start()
    try:
        assert sum(map(len, TableStream(path))) >= 3000
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 3
    finally:
        tracemalloc.stop()


def test_streaming_imports_neither_torch_nor_pandas(tmp_path):
    stamp = pa.array([0], pa.timestamp("ns", "UTC"))
    pq.write_table(pa.table({"text": ["a"], "at": stamp}), tmp_path / "a.parquet")
    (tmp_path / "b.xlsx").write_bytes(as_workbook(["text"], ["b"]))
    script = """
import sys
from rca_fab_bench.records.stream import TableStream
print([chunk.texts for chunk in TableStream(".")], *{"torch", "pandas"} & set(sys.modules))
"""
    assert (
        subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "[['a'], ['b']]\n"
    )

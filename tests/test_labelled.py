import csv

import numpy as np
import pytest

from rca_fab_bench import BenchError
from rca_fab_bench.records.labelled import csv_bytes, label_indices
from rca_fab_bench.tasks.extra_tests import read_test_set

NAMES = ("etch_drift", "particle", "cmp_scratch")


def test_labels_by_name_or_index():
    indices = label_indices(
        ["Etch Drift", "CMP-scratch", " particle.", "2", "1.0", 0, 2.0, "1.000e+00"], NAMES, "p.csv"
    )
    assert indices.tolist() == [0, 2, 1, 2, 1, 0, 2, 1]
    assert indices.dtype == np.int64


@pytest.mark.parametrize("value", ["1.9", "3", "-1", "1_0", "0,1", "etch", "True", "inf"])
def test_other_labels_are_refused_by_place_and_value(value):
    with pytest.raises(BenchError, match=rf"p\.csv, record 2: '{value}' is not a label.*'particle'.*0 to 2"):
        label_indices(["0", value], NAMES, "p.csv")


def test_numbers_that_are_names_are_never_indices():
    assert label_indices(["1", "2.0"], ("1", "2"), "p.csv").tolist() == [0, 1]
    for value in "0", "-1":
        with pytest.raises(BenchError, match="not a label"):
            label_indices([value], ("1", "2"), "p.csv")


def test_names_that_fold_alike_must_be_given_exactly():
    assert label_indices(["re-work", "rework"], ("rework", "re-work"), "p.csv").tolist() == [1, 0]
    with pytest.raises(BenchError, match="not a label"):
        label_indices(["Re work"], ("rework", "re-work"), "p.csv")


def test_repeated_texts_share_a_group_unless_frames_are_given(tmp_path):
    path = tmp_path / "test.csv"
    path.write_text("Description;Root Cause\nhaze;particle\nline;2\nhaze;Particle\n")
    test = read_test_set(path, NAMES)
    assert (test.texts, test.labels.tolist()) == (["haze", "line", "haze"], [1, 2, 1])
    assert (test.ids, test.groups) == (["row 2", "row 3", "row 4"], ["row 2", "row 3", "row 2"])
    path.write_text("ID,text,label,Frame ID\n007,a,0,f\n008,b,0,f\n009,c,1,\n")
    test = read_test_set(path, NAMES)
    assert (test.ids, test.groups) == (["007", "008", "009"], ["f", "f", "row 4"])


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ("", "no records"),
        ("\n,1\n", "row 3: the text is missing"),
        ("\na,\n", "row 3: the label is missing"),
        ("\na,dust\n", "row 3: 'dust' is not a label"),
    ],
)
def test_an_incomplete_test_set_is_refused(tmp_path, records, message):
    (tmp_path / "test.csv").write_text("text,label\n" + records)
    with pytest.raises(BenchError, match=message):
        read_test_set(tmp_path / "test.csv", NAMES)


def test_written_text_cannot_run_as_a_formula():
    texts = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "a=b, é", "-1.5"]
    content = csv_bytes([{"=name": text, "gap": -0.5, "note": None} for text in texts])
    assert content.startswith(b"\xef\xbb\xbf")
    header, *rows = csv.reader(content.decode("utf-8-sig").splitlines())
    assert header == ["'=name", "gap", "note"]
    assert rows == [[text, "-0.5", ""] for text in [*("'" + text for text in texts[:5]), *texts[5:]]]
    assert csv_bytes([("id", "n"), ("=x", -1)]) == b"id,n\r\n'=x,-1\r\n"

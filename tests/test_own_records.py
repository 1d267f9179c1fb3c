"""Reading and splitting a user's records."""

import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rca_fab_bench import BenchError
from rca_fab_bench.records.dates import read_days
from rca_fab_bench.records.own import read_records
from rca_fab_bench.records.splits import by_date, cross_validation, held_out_sites

PLAIN = [(f"report {i}", "ab"[i % 2], ["NA", "007", "East"][i % 3], f"2024-01-{1 + i:02}") for i in range(30)]


def read(rows, **columns):
    return read_records(pd.DataFrame(rows, columns=["Description", "Root Cause", "Fab", "Opened"]), **columns)


def test_names_keep_their_commonest_spelling():
    records = read([*PLAIN, ("another", " A. ", "EAST ", "")])
    assert (records.label_names, records.site_names) == (("a", "b"), ("007", "East", "NA"))
    assert len(records) == 31


def test_incomplete_rows_and_repeats_are_counted():
    extra = [
        ("", "a", "NA", ""),
        ("x", None, "Gone", ""),
        ("y", "lost", " ", ""),
        (" REPORT  0", "A", "na", ""),
    ]
    records = read(PLAIN + extra)
    assert (records.rows, len(records), records.skipped) == (34, 30, {"text": 1, "label": 1, "site": 1})
    assert records.emptied == {"label": ["lost"], "site": ["Gone"]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda i, t, c, s: (t, c, "only"), "no one to federate with"),
        (lambda i, t, c, s: (t, "only", s), "nothing to tell apart"),
        (lambda i, t, c, s: (t, f"secret{i}", s), "free text or identifiers"),
        (
            lambda i, t, c, s: (t, c, f"secret {i % 2} was seen on the tool after the night shift"),
            "free text",
        ),
        (lambda i, t, c, s: (t, c if i else "secret" * 30, s), "row 1: the label column"),
        (lambda i, t, c, s: (t, c, s) if i else (*["a secret " * 5] * 2, s), "holds a record's text"),
        (lambda i, t, c, s: (f"secret {i % 4}", c, s), "at least 10 different texts"),
    ],
)
def test_unusable_columns_are_refused_without_quoting_them(change, message):
    with pytest.raises(BenchError, match=message) as refusal:
        read([(*change(i, *row[:3]), "") for i, row in enumerate(PLAIN)])
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    "row",
    [
        ("a", "Tan skipped the rinse on lot K7731 for customer Acme", "NA"),
        ("Tan skipped the rinse.", "Tan skipped the rinse.", "NA"),
        ("操作员跳过了清洗步骤", "操作员跳过了清洗步骤", "NA"),
    ],
)
def test_a_stray_text_is_no_labels_name(row):
    records = read([*PLAIN, (*row, ""), ("report 99", "Rare cause", "NA", "")])
    assert set(records.label_names) == {"a", "b", "Rare cause", "(stray text 1)"}


def test_one_column_cannot_play_two_roles():
    with pytest.raises(BenchError, match="a column of its own"):
        read(PLAIN, text="Description", label="description")


@pytest.mark.parametrize(
    "values",
    [
        ["2024-02-01T09:30:00+01:00", "2024/3/13"],
        ["01/02/2024", "13/03/2024"],
        ["2/1/2024 9:30 AM", "3/13/2024"],
        ["1 Feb 2024", "March 13th, 2024"],
        ["01-FEB-24", "20240313"],
        ["2024年2月1日", "13.03.2024"],
    ],
)
def test_dates_in_many_forms(values):
    assert read_days(values, str) == [datetime.date(2024, *day).toordinal() for day in [(2, 1), (3, 13)]]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["2024-01-01", "01/02/2024"], "1: '01/02/2024' could be more than one date"),
        (["13/02/24"], "more than one date"),
        (
            ["13/01/2024", "14/01/2024", "01/13/2024"],
            "2: '01/13/2024' has its day and month in another order",
        ),
        (["45352"], "not a date"),
    ],
)
def test_doubtful_dates_are_not_guessed(values, message):
    with pytest.raises(BenchError, match=message):
        read_days(values, str)


def test_a_format_settles_a_doubtful_date():
    assert read_days(["01/02/2024 10:00"], str, "%m/%d/%Y") == [datetime.date(2024, 1, 2).toordinal()]


def test_the_split_by_date_tests_on_the_newest_fifth():
    records = read(PLAIN, date="Opened")
    plan = by_date(records, records.days)
    assert plan.cutoff == datetime.date(2024, 1, 25)
    assert {records.texts[row] for row in plan.splits[0].test} == {f"report {i}" for i in range(24, 30)}


copies = st.tuples(
    st.sampled_from(["report {}", "REPORT  {}", "Report{}."]),
    st.integers(0, 29),
    st.sampled_from("abc"),
    st.sampled_from(["NA", "007", "East", "d", "e", "f", "g", "h"]),
    st.integers(1, 31),
)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(copies, max_size=60), st.integers(0, 9))
def test_no_text_straddles_training_and_test(extra, seed):
    rows = PLAIN + [(form.format(i), label, site, f"2024-01-{day:02}") for form, i, label, site, day in extra]
    records = read(rows, date="Opened")
    numbers = np.array([int("".join(filter(str.isdigit, text))) for text in records.texts])
    folds, dated = cross_validation(records, 2, seed), by_date(records, records.days)
    holdouts = [*held_out_sites(records, folds).splits, *held_out_sites(records, dated).splits]
    for split in [*folds.splits, *dated.splits, *holdouts]:
        assert len(split.train) and len(split.test)
        assert not set(numbers[split.train]) & set(numbers[split.test])
    for split in holdouts:
        assert not set(records.sites[split.train]) & set(records.sites[split.test])
    for split in [*dated.splits, *held_out_sites(records, dated).splits]:
        assert records.days[split.train].max() < records.days[split.test].min()
    assert (np.bincount(np.concatenate([split.test for split in folds.splits])) == 2).all()


def test_the_size_limit_counts_different_records(monkeypatch):
    monkeypatch.setattr("rca_fab_bench.records.own.MOST_RECORDS", 30)
    assert len(read(PLAIN * 2)) == 30
    with pytest.raises(BenchError, match="at most 30"):
        read([*PLAIN, ("one more", "a", "NA", "")])


def test_many_records_get_four_folds_and_their_correction():
    plan = cross_validation(
        read([(f"report {i}", "ab"[i % 2], "pqr"[i % 3], "") for i in range(12_000)]), None, 0
    )
    assert [(len(split.test), len(split.train)) for split in plan.splits] == [(3000, 9000)] * 4
    assert plan.overlap == 3000 / 9000

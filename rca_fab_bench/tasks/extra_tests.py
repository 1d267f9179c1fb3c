"""A user's own files of labelled records, as further test sets of a task."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from rca_fab_bench.errors import BenchError
from rca_fab_bench.records.columns import LABEL_COLUMNS, TEXT_COLUMNS
from rca_fab_bench.records.labelled import label_indices
from rca_fab_bench.records.table import read_table
from rca_fab_bench.records.writing import bare, folded
from rca_fab_bench.tasks.task import Task, TestSet

File = str | os.PathLike[str]


def with_tests(task: Task, files: File | Iterable[File]) -> Task:
    """The task with each file as a test set, named by its stem."""
    tests = dict(task.tests)
    for path in map(Path, [files] if isinstance(files, str | os.PathLike) else files):
        if path.stem in tests:
            raise BenchError(f"Two test sets would be named {path.stem!r}. Rename {path}.")
        tests[path.stem] = read_test_set(path, task.label_names)
    return task if len(tests) == len(task.tests) else dataclasses.replace(task, tests=tests)


def read_test_set(path: object, label_names: Sequence[str]) -> TestSet:
    """A user's labelled records. Without a `frame_id` column, the copies of a text are a group."""
    columns = {"text": TEXT_COLUMNS, "label": LABEL_COLUMNS, "id": ("id",), "frame_id": ("frame_id",)}
    table = read_table(path, columns, optional=("id", "frame_id"))
    if not len(table):
        raise BenchError(f"{table.source} has a header but no records.")
    texts = table["text"]
    if "" in texts:
        raise BenchError(f"{table.where(texts.index(''))}: the text is missing. Fill it in or drop the row.")
    labels = label_indices(table["label"], label_names, table)

    blank = [""] * len(table)
    # A text is named by the first row that holds it, so that no group's name gives a record away.
    first_rows: dict[str, str] = {}
    rows = [f"row {row}" for row in table.rows]
    ids = [name or row for name, row in zip(table.cells.get("id", blank), rows, strict=True)]
    groups = [
        frame or first_rows.setdefault(bare(folded(text)), row)
        for frame, text, row in zip(table.cells.get("frame_id", blank), texts, rows, strict=True)
    ]
    return TestSet(ids, texts, labels, groups)

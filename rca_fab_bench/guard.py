"""Keeping the benchmark's records from a method, which must learn of them through its federation alone."""

import functools
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rca_fab_bench.errors import MethodError

# Patterns of the paths that hold a task's records. Each task adds its own.
DATA_FILES: list[str] = []

_running = threading.local()


@contextmanager
def running_a_method() -> Iterator[None]:
    """In this block the benchmark cannot be loaded, drawn or opened."""
    _watch_files()
    outer, _running.method = in_a_method(), True
    try:
        yield
    finally:
        _running.method = outer


def is_data_file(path: str) -> bool:
    return any(re.search(pattern, path) for pattern in DATA_FILES)


def in_a_method() -> bool:
    return getattr(_running, "method", False)


def refuse_in_a_method() -> None:
    if in_a_method():
        raise MethodError(
            "a method reads no split and no draw of the benchmark: it learns of records through calls to `fed` alone. "
            'If the file also runs or submits the method, put that under `if __name__ == "__main__":`'
        )


@functools.cache
def _watch_files() -> None:
    def watch(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and is_data_file(str(arguments[0])):
            refuse_in_a_method()

    sys.addaudithook(watch)

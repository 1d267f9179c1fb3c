"""A task as the registry knows it: by name, and without its records."""

import dataclasses
import hashlib
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from rca_fab_bench.errors import BenchError
from rca_fab_bench.tasks.task import Task


class About(NamedTuple):
    """How a test set is shown. `meaning` is a sentence for a newcomer, and `short` a title for a narrow column."""

    title: str
    meaning: str = ""
    short: str = ""


@dataclasses.dataclass(frozen=True, eq=False)
class Config:
    """`build` gives the records when they are first needed. `features` is for a run and a method that name none."""

    name: str
    build: Callable[[], Task]
    tests: Mapping[str, About]
    features: str = "hashed"

    @cached_property
    def task(self) -> Task:
        """The records under this name, with a digest of them unless `build` gave one."""
        task = self.build()
        ids = [record for test in task.tests.values() for record in test.ids]
        if list(task.tests) != list(self.tests) or len(set(ids)) < len(ids):
            raise BenchError(
                f"{self.name} must have the test sets {', '.join(self.tests)}, with no id twice."
            )
        return dataclasses.replace(task, config=self.name, sha256=task.sha256 or _digest(task))

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.task.sizes

    @property
    def axes(self) -> dict[str, Any]:
        """Where it stands in a sweep's table."""
        return {"alpha": None, "clients": len(self.sizes), "data_seed": None}

    @property
    def identity(self) -> str:
        """What tells these records from any others."""
        return f"{self.name} {self.task.sha256}"


def _digest(task: Task) -> str:
    return hashlib.sha256(msgspec.json.encode(task, enc_hook=lambda array: array.tolist())).hexdigest()

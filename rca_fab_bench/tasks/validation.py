"""A task for choosing settings on: its validation records stand in the place of its test sets."""

import dataclasses
from typing import Literal

from rca_fab_bench.errors import BenchError
from rca_fab_bench.tasks import paper
from rca_fab_bench.tasks.task import Task

Validation = bool | Literal["frames"]


def check_validation(config: str, validation: Validation) -> None:
    if validation not in (False, True, "frames"):
        raise BenchError(f"validation is True, False or 'frames', not {validation!r}.")
    if validation == "frames" and not paper.is_draw(config):
        raise BenchError(f"{config} has no sentence frames to hold out. Use --validation (validation=True).")


def scored_on(task: Task, validation: Validation) -> Task:
    """The task to run: itself, or one that holds no test record."""
    check_validation(task.config, validation)
    if validation == "frames":
        return paper.with_held_out_frames(task)
    if validation and not task.validation:
        raise BenchError(f"{task.config} has no validation records.")
    return dataclasses.replace(task, tests=task.validation) if validation else task

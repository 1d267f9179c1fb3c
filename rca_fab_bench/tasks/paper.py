"""The paper's task: a published config, read from its Parquet files, or a fresh draw."""

import dataclasses
import functools
import re
from typing import Any

import numpy as np

from rca_fab_bench.errors import BenchError
from rca_fab_bench.generator.configs import CONFIGS, DEFAULT_CONFIG, VERSION, config_name, draw_parameters
from rca_fab_bench.generator.sources import LABELS, read_bank
from rca_fab_bench.generator.splits import CLIENT_ROWS, SPLITS, TEST_BANKS, Split, config_sha256, draw_clients
from rca_fab_bench.guard import DATA_FILES, refuse_in_a_method
from rca_fab_bench.tasks.config import About, Config
from rca_fab_bench.tasks.task import Task, TestSet

__all__ = ["CONFIGS", "DEFAULT_CONFIG", "LABELS", "load_split"]

# The files of the published dataset or of an export, and the copies that `datasets` keeps of them.
DATA_FILES.append(r"data[/\\](alpha[^/\\]*[/\\](train|validation)|test_id|test_template_disjoint)\.parquet$")
DATA_FILES.append(r"rca_fab_bench[/\\]alpha[^/\\]*[/\\]")

TESTS = {
    "test_id": About("In-distribution", "It has the training records' sentence frames.", "In-dist."),
    "test_template_disjoint": About("Template-disjoint", "It has sentence frames of its own.", "Disjoint"),
}


HELD_OUT_FRAMES = 2  # of each class


class Partition(Config):
    """The generator's records dealt to fabs. Its name says all that a sweep needs to plan with."""

    @property
    def sizes(self) -> tuple[int, ...]:
        return (len(CLIENT_ROWS["train"]),) * draw_parameters(self.name).clients

    @property
    def axes(self) -> dict[str, Any]:
        return dict(zip(("alpha", "clients", "data_seed"), draw_parameters(self.name), strict=True))

    @property
    def identity(self) -> str:
        return self.name


def partition(config: str | None = None, **draw: Any) -> Partition:
    name = config_name(config, **draw)
    return Partition(name, functools.partial(_task, name), TESTS, "vocabulary")


def is_draw(config: str) -> bool:
    return bool(re.match(r"alpha\d", config))


def load_split(config: str, split: str) -> Split:
    """Every column of one split of a config, frame ids and clean labels included."""
    from rca_fab_bench.generator import parquet  # pyarrow is slow to import

    refuse_in_a_method()
    name = config_name(config)
    if split not in SPLITS:
        raise BenchError(f"Unknown split {split!r}. Choose {', '.join(SPLITS)}.")
    if name in CONFIGS or split in TEST_BANKS:
        return parquet.read_parquet(parquet.PUBLISHED_FOLDER / parquet.split_path(name, split))
    return draw_clients(name, split)


def as_test_set(split: Split) -> TestSet:
    return TestSet(split.id, split.text, split.label, split.frame_id)


def with_held_out_frames(task: Task) -> Task:
    """The task without the last frames of each class, and scored on the clients' records of those frames."""
    train, validation = (load_split(task.config, split) for split in CLIENT_ROWS)
    if train.text != task.texts:
        raise BenchError(f"Frames can be held out only from the unchanged records of {task.config}.")
    bank = read_bank("training")
    frames = [
        frame for end in np.cumsum(bank.counts) for frame in bank.frame_ids[end - HELD_OUT_FRAMES : end]
    ]
    held = np.isin(train.frame_id + validation.frame_id, frames)
    ids, texts, labels, groups = (
        np.array([*getattr(train, column), *getattr(validation, column)], object)[held].tolist()
        for column in ("id", "text", "clean_label", "frame_id")
    )
    kept = np.flatnonzero(~held[: len(train.text)])
    return dataclasses.replace(
        task,
        texts=[train.text[row] for row in kept],
        labels=task.labels[kept],
        sizes=tuple(np.bincount(train.client_id[kept]).tolist()),
        tests={"held_out_frames": TestSet(ids, texts, np.array(labels, np.int64), groups)},
    )


def _task(config: str) -> Task:
    train, validation = (load_split(config, split) for split in CLIENT_ROWS)
    names = tuple(f"fab{site}" for site in range(len(partition(config).sizes)))
    sites = [names[site] for site in validation.client_id.tolist()]
    return Task(
        label_names=LABELS,
        texts=train.text,
        labels=train.label,
        sizes=partition(config).sizes,
        tests={name: as_test_set(_test_split(name)) for name in TESTS},
        version=VERSION,
        sha256=config_sha256([train, validation, *map(_test_split, TESTS)]),
        site_names=names,
        validation={"validation": dataclasses.replace(as_test_set(validation), sites=sites)},
    )


_test_split = functools.cache(functools.partial(load_split, DEFAULT_CONFIG))
PUBLISHED = [partition(name) for name in CONFIGS]

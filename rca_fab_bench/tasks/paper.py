"""The benchmark as a task: a published config, read from its Parquet files, or a fresh draw."""

import functools

from rca_fab_bench.errors import BenchError
from rca_fab_bench.generator.configs import CONFIGS, VERSION, config_name, draw_parameters
from rca_fab_bench.generator.sources import LABELS
from rca_fab_bench.generator.splits import CLIENT_ROWS, SPLITS, TEST_BANKS, Split, config_sha256, draw_clients
from rca_fab_bench.guard import refuse_in_a_method
from rca_fab_bench.tasks.task import Task, TestSet

__all__ = ["CONFIGS", "LABELS", "SPLITS", "draw_parameters", "load_split", "load_task"]


def load_task(
    config: str | None = None,
    *,
    alpha: float | None = None,
    clients: int | None = None,
    seed: int | None = None,
) -> Task:
    """The training records and test sets of `config` (default `alpha1`), or of a fresh draw.

    Every draw has the published test sets, and `load_task(task.config)` gives the same records again.
    Published tasks and the test sets are loaded once and shared between callers: do not change them.
    """
    refuse_in_a_method()
    name = config_name(config, alpha=alpha, clients=clients, seed=seed)
    return _published_task(name) if name in CONFIGS else _task(name)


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


def _task(config: str) -> Task:
    train, validation = (load_split(config, split) for split in CLIENT_ROWS)
    test_splits, test_sets = _tests()
    return Task(
        label_names=LABELS,
        texts=train.text,
        labels=train.label,
        sizes=(len(CLIENT_ROWS["train"]),) * draw_parameters(config).clients,
        tests=dict(zip(TEST_BANKS, test_sets, strict=True)),
        config=config,
        version=VERSION,
        sha256=config_sha256([train, validation, *test_splits]),
    )


_published_task = functools.cache(_task)


@functools.cache
def _tests() -> tuple[list[Split], list[TestSet]]:
    splits = [load_split(CONFIGS[0], name) for name in TEST_BANKS]
    return splits, [TestSet(split.id, split.text, split.label, split.frame_id) for split in splits]

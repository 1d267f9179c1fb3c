"""The tasks that have a name. To add one, list its `Config` in `CONFIGS`: every command then takes it."""

from collections.abc import Mapping
from typing import Any

from rca_fab_bench.errors import BenchError
from rca_fab_bench.guard import refuse_in_a_method
from rca_fab_bench.tasks import freeform, paper, real
from rca_fab_bench.tasks.config import About, Config
from rca_fab_bench.tasks.sites import SPLITS, SiteConfig
from rca_fab_bench.tasks.task import Task

CONFIGS: dict[str, Config] = {
    config.name: config for config in [*paper.PUBLISHED, freeform.FREEFORM, *real.REAL]
}
DEFAULT = paper.DEFAULT_CONFIG
# The tasks that the overall table averages, and that the config "all" stands for.
SUITE = ("freeform", "rail", "pipelines", "devices")
DOWNLOADED = tuple(config.name for config in real.REAL)
can_redraw = paper.is_draw


def load_task(
    config: str | None = None,
    *,
    alpha: float | None = None,
    clients: int | None = None,
    seed: int | None = None,
) -> Task:
    """The training records and test sets of `config` (by default the paper's), or of a fresh draw of its fabs.

    Every draw has the published test sets, and `load_task(task.config)` gives the same records again.
    Registered tasks and the test sets are loaded once and shared between callers: do not change them.
    """
    refuse_in_a_method()
    return find_config(config, alpha=alpha, clients=clients, seed=seed).task


def load_split(config: str, split: str) -> Any:
    """Every column of one split of a config, as attributes: lists of strings and arrays of integers."""
    refuse_in_a_method()
    found = find_config(config)
    if not isinstance(found, SiteConfig):
        return paper.load_split(found.name, split)
    if split not in SPLITS:
        raise BenchError(f"Unknown split {split!r}. Choose {', '.join(SPLITS)}.")
    return found.records.splits[split]


def find_config(config: str | None = None, **draw: float | None) -> Config:
    """The config that the arguments of `load_task` stand for. Nothing is loaded."""
    name = str(config)
    if name in CONFIGS and all(value is None for value in draw.values()):
        return CONFIGS[name]
    if not (config is None or name in CONFIGS or paper.is_draw(name)):
        raise BenchError(f"Unknown config {config!r}. Choose {', '.join(CONFIGS)}, or name a fresh draw.")
    found = paper.partition(config, **draw)
    return CONFIGS.get(found.name, found)


def redrawn(config: str, seed: int) -> str:
    """The name of another partition like that of `config`."""
    if not can_redraw(config):
        raise BenchError(f"The sites of {config} are fixed, so it cannot be redrawn. Leave out --draws.")
    axes = find_config(config).axes
    return find_config(alpha=axes["alpha"], clients=axes["clients"], seed=seed).name


def features_of(config: str) -> str:
    """The features of a run on `config` that names none. A task of the caller's own making has the paper's."""
    return CONFIGS.get(config, CONFIGS[DEFAULT]).features


def tests_of(config: str) -> Mapping[str, About]:
    """A config's test sets. One that this release does not know has none."""
    if config in CONFIGS:
        return CONFIGS[config].tests
    return paper.TESTS if paper.is_draw(config) else {}

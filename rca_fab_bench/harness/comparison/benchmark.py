"""One of the benchmark's tasks as a comparison takes it: its own training records, and its own test records."""

import numpy as np

from rca_fab_bench.errors import BenchError
from rca_fab_bench.records.own import Indices, Records, numbered
from rca_fab_bench.records.splits import Fold, Plan
from rca_fab_bench.tasks.task import Task

PARTS = 20


def task_records(task: Task) -> tuple[Records, Plan]:
    """The member sites' records, and the one split that `run` scores."""
    test, trained = next(iter(task.tests.values())), len(task.texts)
    if not test.sites:
        raise BenchError(
            f"The test records of {task.config} belong to no site, so no site's gain can be scored."
        )
    owners = [name for name, size in zip(task.site_names, task.sizes, strict=True) for _ in range(size)]
    place = {name: index for index, name in enumerate(dict.fromkeys([*task.site_names, *test.sites]))}
    sites = np.array([place[name] for name in [*owners, *test.sites]])
    order, texts = np.argsort(sites, kind="stable"), [*task.texts, *test.texts]
    groups: Indices = np.r_[:trained, trained + numbered(test.groups)[1]][order]
    records = Records(
        texts=[texts[row] for row in order.tolist()],
        labels=np.r_[task.labels, test.labels][order],
        sites=sites[order],
        groups=groups,
        days=None,
        label_names=task.label_names,
        site_names=tuple(place),
        columns={},
        rows=len(texts),
        skipped={},
        emptied={"label": [], "site": []},
    )
    fold = Fold(0, np.flatnonzero(order < trained), np.flatnonzero(order >= trained))
    return records, Plan([fold], groups[None] % PARTS, 0.0)

"""Compare settings of a method on the tasks of reports, without a test split.

    python benchmarks/text_learners.py METHOD [--config NAME]... [--features F] [NAME=VALUE,VALUE]...

The small tasks' `validation` splits are too small to tell settings apart, so theirs are joined with `train` and
cross-validated in four folds. `rail` is scored on `validation`.
"""

import argparse
import dataclasses
import functools
import itertools
import json
import statistics

import numpy as np

import rca_fab_bench as rfb
from rca_fab_bench.records.near_copies import near_copy_groups
from rca_fab_bench.tasks.registry import SUITE
from rca_fab_bench.tasks.task import Task, TestSet

FOLDS = 4


@functools.cache
def tuning_tasks(config: str) -> list[Task]:
    task = rfb.load_task(config)
    validation = task.validation["validation"]
    if len(validation.texts) > 2000:
        return [dataclasses.replace(task, tests=task.validation)]
    texts, labels = np.array(task.texts + validation.texts, object), np.r_[task.labels, validation.labels]
    sites = np.r_[
        np.arange(len(task.sizes)).repeat(task.sizes), list(map(task.site_names.index, validation.sites))
    ]
    groups = near_copy_groups(texts.tolist())
    folds = np.random.default_rng(0).integers(FOLDS, size=groups.max() + 1)[groups]
    order, tasks = sites.argsort(kind="stable"), []
    for fold in range(FOLDS):
        kept, held = order[folds[order] != fold], order[folds[order] == fold]
        ids, names = list(map(str, held)), [task.site_names[site] for site in sites[held]]
        tests = {"fold": TestSet(ids, texts[held].tolist(), labels[held], ids, names)}
        sizes = tuple(np.bincount(sites[kept]).tolist())
        tasks.append(
            dataclasses.replace(
                task, texts=texts[kept].tolist(), labels=labels[kept], sizes=sizes, tests=tests
            )
        )
    return tasks


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("method")
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--config", action="append", choices=SUITE)
    parser.add_argument("--features")
    parser.add_argument("--seeds", type=int, default=1)
    args = parser.parse_intermixed_args()
    grid = {name: json.loads(f"[{values}]") for name, values in (each.split("=") for each in args.settings)}
    print("mean", *(configs := args.config or SUITE))
    for values in itertools.product(*grid.values()):
        params = dict(zip(grid, values, strict=True))
        run = functools.partial(rfb.run, args.method, params=params, features=args.features, seeds=args.seeds)
        scores = [
            statistics.fmean(run(task).accuracy.mean for task in tuning_tasks(each)) for each in configs
        ]
        print(*(f"{100 * score:.1f}" for score in (statistics.fmean(scores), *scores)), params, flush=True)

"""Training methods on the splits of a user's records: federated, pooled or at each site alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from rca_fab_bench.federation.ledger import Ledger
from rca_fab_bench.harness.comparison.shared_features import SharedFeatures
from rca_fab_bench.harness.methods import Method
from rca_fab_bench.harness.trials import Experiment, train
from rca_fab_bench.records.own import Indices, Records
from rca_fab_bench.records.splits import Fold, Plan
from rca_fab_bench.results.resampling import UNSCORED
from rca_fab_bench.tasks.task import Task, TestSet

Sharing = Literal["federated", "pooled", "alone"]


@dataclass(frozen=True, eq=False)
class Learner:
    method: Method
    params: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Arm:
    """A learner's held-out predictions [repeats, records], and the ledger of each training."""

    learner: Learner
    predictions: Indices
    ledgers: list[Ledger] = field(default_factory=list)


def train_arms(
    records: Records,
    features: SharedFeatures,
    learners: Sequence[Learner],
    plan: Plan,
    sharing: Sharing,
    seed: int,
) -> list[Arm]:
    """Pooled is a federation of one client with all records, and alone one of a single site."""
    arms = [Arm(learner, np.full(plan.parts.shape, UNSCORED)) for learner in learners]
    # Ridge depends on inner products alone, unless it has a prior from other texts. Its cost grows with the cube
    # of the width, which would otherwise be paid in full for each small site.
    ridge = all(each.method.spec == "ridge" and not each.params.get("prior") for each in learners)
    for rows in records.site_rows if sharing == "alone" else [slice(0, len(records))]:
        mine = features.in_span_of(records.texts[rows]) if ridge and sharing != "federated" else features
        for number, fold in plan.within(rows).items():
            task, seeds = _task(records, fold, sharing), [seed * len(plan.splits) + number]
            trials = train([Experiment(each.method, task, each.params, mine, seeds) for each in learners])
            for arm, [trial] in zip(arms, trials, strict=True):
                predicted = trial.predictions["test"]
                if trial.ledger.scored_at_clients and sharing != "pooled":
                    # A site without training records has no model of its own to score.
                    trained = np.isin(records.sites[fold.test], records.sites[fold.train])
                    predicted = np.where(trained, predicted, UNSCORED)
                arm.predictions[fold.repeat, fold.test] = predicted[0]
                arm.ledgers.append(trial.ledger)
    return arms


def commonest_label(records: Records, plan: Plan, groups: Sequence[slice]) -> Indices:
    """The floor: predictions [repeats, records] of the commonest training label in each group of rows."""
    predictions = np.full(plan.parts.shape, UNSCORED)
    for rows in groups:
        for fold in plan.within(rows).values():
            predictions[fold.repeat, fold.test] = np.bincount(records.labels[fold.train]).argmax()
    return predictions


def _task(records: Records, fold: Fold, sharing: Sharing) -> Task:
    sites, sizes = np.unique(records.sites[fold.train], return_counts=True)
    clients = {records.site_names[site]: int(size) for site, size in zip(sites, sizes, strict=True)}
    clients = {"pool": len(fold.train)} if sharing == "pooled" else clients
    texts, tests = ([records.texts[row] for row in rows.tolist()] for rows in (fold.train, fold.test))
    ids, labels = list(map(str, fold.test.tolist())), records.labels[fold.train]
    owners = [records.site_names[site] for site in records.sites[fold.test].tolist()]
    test = {"test": TestSet(ids, tests, records.labels[fold.test], ids, owners)}
    return Task(records.label_names, texts, labels, tuple(clients.values()), test, site_names=tuple(clients))

"""Training methods on the splits of a user's records: federated, pooled or at each site alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from rca_fab_bench.features.registry import Featurizer
from rca_fab_bench.federation.ledger import Ledger
from rca_fab_bench.harness.comparison.shared_features import SharedFeatures
from rca_fab_bench.harness.methods import Method
from rca_fab_bench.harness.trials import Experiment, train
from rca_fab_bench.records.own import Indices, Records
from rca_fab_bench.records.splits import Fold, Plan
from rca_fab_bench.results.resampling import UNSCORED
from rca_fab_bench.tasks.task import Task, TestSet

Sharing = Literal["federated", "pooled", "alone"]
POOL = "pool"


@dataclass(frozen=True, eq=False)
class Learner:
    method: Method
    params: dict[str, Any]
    features: Featurizer


@dataclass(frozen=True, eq=False)
class Arm:
    """A learner's held-out predictions [repeats, records], and the ledger of each training."""

    learner: Learner
    predictions: Indices
    ledgers: list[Ledger] = field(default_factory=list)


def train_arms(
    records: Records,
    features: Mapping[Featurizer, SharedFeatures],
    learners: Sequence[Learner],
    plan: Plan,
    sharing: Sharing,
    seed: int,
) -> list[Arm]:
    """Pooled is a federation of one client with all records, and alone one of a single site.

    A record stays `UNSCORED` if its site has no model of its own, and there is no shared one.
    """
    arms = [Arm(learner, np.full(plan.parts.shape, UNSCORED)) for learner in learners]
    for rows in records.site_rows if sharing == "alone" else [slice(0, len(records))]:
        mine = [features[each.features] for each in learners]
        # Ridge depends on inner products alone, unless it has a prior from other texts. Its cost grows with the
        # cube of the width, which would otherwise be paid in full for each small site.
        if (
            sharing != "federated"
            and learners[0].method.spec == "ridge"
            and not learners[0].params.get("prior")
        ):
            mine[0] = mine[0].in_span_of(records.texts[rows])
        for number, fold in plan.within(rows).items():
            task, seeds = _task(records, fold, sharing), [seed * len(plan.splits) + number]
            trials = train(
                [
                    Experiment(each.method, task, each.params, x, seeds)
                    for each, x in zip(learners, mine, strict=True)
                ]
            )
            for arm, [trial] in zip(arms, trials, strict=True):
                predicted, *others = trial.predictions["test"]
                if others or (
                    trial.ledger.scored_at_clients and trial.ledger.track == "local" and sharing != "pooled"
                ):
                    trained = np.isin(records.sites[fold.test], records.sites[fold.train])
                    predicted = np.where(trained, predicted, UNSCORED)
                arm.predictions[fold.repeat, fold.test] = predicted
                arm.ledgers.append(trial.ledger)
    return arms


def commonest_label(records: Records, plan: Plan) -> Indices:
    """The floor: predictions [repeats, records] of the commonest label of all records that are ever trained on.

    Counted fold by fold it would be too low, as a fold that holds many of a label leaves few to train on.
    """
    trained = np.unique(np.concatenate([fold.train for fold in plan.splits]))
    predictions = np.full(plan.parts.shape, UNSCORED)
    for fold in plan.splits:
        predictions[fold.repeat, fold.test] = np.bincount(records.labels[trained]).argmax()
    return predictions


def own_commonest_label(records: Records, plan: Plan) -> Indices:
    """Predictions [repeats, records] of each site's commonest training label."""
    predictions = np.full(plan.parts.shape, UNSCORED)
    for rows in records.site_rows:
        for fold in plan.within(rows).values():
            predictions[fold.repeat, fold.test] = np.bincount(records.labels[fold.train]).argmax()
    return predictions


def _task(records: Records, fold: Fold, sharing: Sharing) -> Task:
    sites, sizes = np.unique(records.sites[fold.train], return_counts=True)
    clients = {records.site_names[site]: int(size) for site, size in zip(sites, sizes, strict=True)}
    owners = [records.site_names[site] for site in records.sites[fold.test].tolist()]
    if sharing == "pooled":
        clients, owners = {POOL: len(fold.train)}, [POOL] * len(owners)
    texts, tests = ([records.texts[row] for row in rows.tolist()] for rows in (fold.train, fold.test))
    ids, groups = (list(map(str, each.tolist())) for each in (fold.test, records.groups[fold.test]))
    test = {"test": TestSet(ids, tests, records.labels[fold.test], groups, owners)}
    labels = records.labels[fold.train]
    return Task(records.label_names, texts, labels, tuple(clients.values()), test, site_names=tuple(clients))

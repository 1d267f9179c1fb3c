"""Training methods on the splits of a user's records: federated, pooled or at each site alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from rca_fab_bench.features.registry import Featurizer
from rca_fab_bench.federation.ledger import DerivedTrack, Ledger
from rca_fab_bench.harness.comparison.shared_features import SharedFeatures
from rca_fab_bench.harness.methods import Method
from rca_fab_bench.harness.trials import Experiment, train
from rca_fab_bench.records.own import Indices, Records
from rca_fab_bench.records.splits import Fold, Plan
from rca_fab_bench.results.resampling import UNSCORED
from rca_fab_bench.tasks.task import Task, TestSet

Sharing = Literal["federated", "pooled", "alone"]
Shared = Mapping[Featurizer, SharedFeatures]

# Built-in methods whose predictions depend on inner products alone. Ridge's cost grows with the cube of the
# width, which would otherwise be paid in full for each small site.
ROTATION_INVARIANT = ("ridge", "majority")


@dataclass(frozen=True, eq=False)
class Learner:
    method: Method
    params: dict[str, Any]
    features: Featurizer

    @property
    def rotation_invariant(self) -> bool:
        """A prior comes from other texts, whose features lie outside the records' span."""
        return self.method.spec in ROTATION_INVARIANT and not self.params.get("prior")


@dataclass(frozen=True, eq=False)
class Arm:
    """A learner's held-out predictions [repeats, records], and the ledger of each training."""

    predictions: Indices
    ledgers: list[Ledger] = field(default_factory=list)

    @property
    def track(self) -> DerivedTrack:
        """That of all trainings together, which is the weakest of any."""
        return Ledger.joined(self.ledgers).track


@dataclass(frozen=True, eq=False)
class Trainer:
    """Makes an ordinary task of each split. One is in memory at a time."""

    records: Records
    shared: Shared
    seed: int

    def arms(self, learners: Sequence[Learner], plan: Plan, sharing: Sharing) -> dict[Learner, Arm]:
        """Pooled is a federation of one client with all records, and alone one of a single site."""
        arms = {learner: Arm(np.full(plan.parts.shape, UNSCORED)) for learner in learners}
        rotate = sharing != "federated" and all(each.rotation_invariant for each in learners)
        for rows in self.records.site_rows if sharing == "alone" else [slice(0, len(self.records))]:
            features = {each.features: self.shared[each.features] for each in learners}
            if rotate:
                features = {key: each.in_span_of(self.records.texts[rows]) for key, each in features.items()}
            for seed, split in enumerate(plan.splits, self.seed * len(plan.splits)):
                mine = split.within(rows)
                if len(mine.train) and len(mine.test):
                    self._train(arms, mine, features, sharing == "pooled", seed)
        return arms

    def _train(self, arms: dict[Learner, Arm], split: Fold, features: Shared, pool: bool, seed: int) -> None:
        records = self.records
        sites, sizes = np.unique(records.sites[split.train], return_counts=True)
        texts, tests = ([records.texts[row] for row in rows.tolist()] for rows in (split.train, split.test))
        names = list(map(str, split.test.tolist()))
        task = Task(
            records.label_names,
            texts,
            records.labels[split.train],
            (len(texts),) if pool else tuple(sizes.tolist()),
            {"test": TestSet(names, tests, records.labels[split.test], names)},
            site_names=("pool",) if pool else tuple(records.site_names[site] for site in sites),
        )
        experiments = [
            Experiment(each.method, task, each.params, features[each.features], [seed]) for each in arms
        ]
        for arm, [trial] in zip(arms.values(), train(experiments), strict=True):
            predicted = trial.predictions["test"]
            if trial.ledger.scored_at_clients and not pool:  # Each site's own model answers for its records.
                owners = records.sites[split.test]
                own = predicted[np.searchsorted(sites, owners) % len(sites), np.arange(len(owners))]
                predicted = np.where(np.isin(owners, sites), own, UNSCORED)[None]
            arm.predictions[split.repeat, split.test] = predicted[0]
            arm.ledgers.append(trial.ledger)

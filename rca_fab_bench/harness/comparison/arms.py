"""Training methods on the splits of a user's records: federated, pooled or at each site alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from rca_fab_bench.errors import MethodError
from rca_fab_bench.features.registry import Featurizer
from rca_fab_bench.federation.ledger import Ledger, Track
from rca_fab_bench.harness.comparison.shared_features import SharedFeatures
from rca_fab_bench.harness.evaluation import weakest_guarantee
from rca_fab_bench.harness.methods import Method, installed_methods
from rca_fab_bench.harness.trials import Experiment, train
from rca_fab_bench.records.own import Indices, Records
from rca_fab_bench.records.splits import Plan, Split
from rca_fab_bench.records.task import Task, TestSet
from rca_fab_bench.results.model import Privacy
from rca_fab_bench.results.resampling import UNSCORED

Sharing = Literal["federated", "pooled", "alone"]

# Built-in methods whose predictions depend on inner products alone. Ridge's cost grows with the cube of the
# width, which would otherwise be paid in full for each small site.
ROTATION_INVARIANT = ("ridge", "majority")


@dataclass(frozen=True, eq=False)
class Learner:
    method: Method
    params: dict[str, Any]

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
    def track(self) -> Track:
        """That of all trainings together, which is the weakest of any."""
        exchanges = [exchange for ledger in self.ledgers for exchange in ledger.exchanges]
        return Ledger(exchanges, any(ledger.scored_at_clients for ledger in self.ledgers)).track

    @property
    def privacy(self) -> Privacy | None:
        """The weakest guarantee of any one training."""
        return weakest_guarantee(self.ledgers) if self.track.endswith("-dp") else None


@dataclass(frozen=True, eq=False)
class Trainer:
    """Makes an ordinary task of each split. One is in memory at a time."""

    records: Records
    features: SharedFeatures
    seed: int

    def arms(self, learners: Sequence[Learner], plan: Plan, sharing: Sharing) -> dict[Learner, Arm]:
        """Pooled is a federation of one client with all records, and alone one of a single site."""
        arms = {learner: Arm(np.full(plan.parts.shape, UNSCORED)) for learner in learners}
        rotate = sharing != "federated" and all(each.rotation_invariant for each in learners)
        for rows in self.records.site_rows if sharing == "alone" else [slice(0, len(self.records))]:
            features = self.features.in_span_of(self.records.texts[rows]) if rotate else self.features
            for number, split in enumerate(plan.splits):
                mine = split.within(rows)
                if len(mine.train) and len(mine.test):
                    self._train(
                        arms, mine, features, sharing == "pooled", self.seed * len(plan.splits) + number
                    )
        return arms

    def federated(self, learners: Sequence[Learner], plan: Plan) -> dict[Learner, Arm]:
        """The federated arms, once it is known that no user's method remembers one split in the next."""
        arms = self.arms(learners, plan, "federated")
        first = plan.splits[0]
        for learner in learners:
            if learner.method.spec not in installed_methods():
                again = {learner: Arm(arms[learner].predictions.copy())}
                self._train(again, first, self.features, False, self.seed * len(plan.splits))
                if (again[learner].predictions != arms[learner].predictions).any():
                    raise MethodError(
                        f"{learner.method.name} predicts differently when trained on the same split again. If it "
                        "keeps its model in a global, it would be tested on records that it has seen: make the "
                        "model inside the method. If it uses an unseeded generator, use fed.normal or fed.uniform."
                    )
        return arms

    def _train(
        self, arms: dict[Learner, Arm], split: Split, features: Featurizer, pool: bool, seed: int
    ) -> None:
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
        )
        experiments = [Experiment(each.method, task, each.params, features, [seed]) for each in arms]
        for arm, [trial] in zip(arms.values(), train(experiments), strict=True):
            predicted = trial.predictions["test"]
            if trial.ledger.scored_at_clients and not pool:  # Each site's own model answers for its records.
                owners = records.sites[split.test]
                own = predicted[np.searchsorted(sites, owners) % len(sites), np.arange(len(owners))]
                predicted = np.where(np.isin(owners, sites), own, UNSCORED)[None]
            arm.predictions[split.repeat, split.test] = predicted[0]
            arm.ledgers.append(trial.ledger)

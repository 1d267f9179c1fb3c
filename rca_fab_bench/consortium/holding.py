"""A site's records: those that train, and those held out to calibrate the shared model and to compare it."""

import functools
import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rca_fab_bench import randomness
from rca_fab_bench.features.registry import Featurizer, featurizer
from rca_fab_bench.federation.roster import Facts, Roster
from rca_fab_bench.harness.methods import find_method
from rca_fab_bench.harness.training.calibrating import CLIPS, summarised
from rca_fab_bench.harness.training.running import Learner, models_of
from rca_fab_bench.harness.training.storable import parts_of
from rca_fab_bench.models import calibration
from rca_fab_bench.models.familiarity import Familiarity
from rca_fab_bench.models.linear import Linear
from rca_fab_bench.models.model import Model
from rca_fab_bench.privacy.accounting import Gaussian
from rca_fab_bench.privacy.release import Release
from rca_fab_bench.records.near_copies import near_copy_groups
from rca_fab_bench.results.intervals import difference_interval

Rows = NDArray[np.int64]


@dataclass(eq=False)
class Holding:
    """A record is held out by its place alone, so that no record has a say in what becomes of another."""

    site: str
    label_names: tuple[str, ...]
    texts: list[str]
    labels: Rows
    hold_out: float

    def __post_init__(self) -> None:
        order = randomness.permutation(randomness.key("held out at a site"), len(self.texts))
        self.held, self.train = map(np.sort, np.split(order, [int(self.hold_out * len(order))]))

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(ascii((self.texts, self.labels.tolist(), self.hold_out)).encode()).hexdigest()

    def roster(self, features: Featurizer, names: tuple[str, ...], made_up: bool = False) -> Roster:
        """The training records or one `made_up` one, among the other sites of `names`, which are empty."""
        texts = ["a made up report"] if made_up else self._texts(self.train)
        x, sizes = features(texts), tuple(len(texts) * (name == self.site) for name in names)
        facts = Facts(self.label_names, names, sizes, features, x.shape[1], torch.device("cpu"))
        return Roster(facts, texts, x, np.zeros(1, np.int64) if made_up else self.labels[self.train])

    def tally(self, shared: Linear, features: Featurizer, gaussian: Gaussian | None) -> NDArray[np.float64]:
        """For calibration. With noise it is the sum of the records' `summary`, as the finer cells would drown."""
        rows = self.held if gaussian else self._unseen
        counts = np.zeros(calibration.SHAPE)
        if len(rows):
            x = features(self._texts(rows))
            with np.errstate(all="ignore"):
                counts = calibration.tally(
                    shared.scores(x), Familiarity.of_model(shared, features)(x), self.labels[rows]
                )
        if not gaussian:
            return counts
        count = max(len(rows), 1)
        total = count * summarised(torch.from_numpy(counts) / count)
        release = Release(gaussian, CLIPS["record"], (1,), (1.0,), secret=True)  # In a sum, each weight is 1.
        return release.noisy_mean([total], list)[0].double().numpy()

    def compare(self, model: Model) -> dict[str, Any]:
        """`model` beside the default method on this site's training records alone."""
        rows = self._unseen
        if not len(rows):
            return {"records": 0, "verdict": "No held-out record is left to compare the models on."}
        learner, texts = Learner(find_method("tfidf"), {}), self._texts(rows)
        roster = self.roster(featurizer(learner.method.features("sparse")), (self.site,))
        own = parts_of(models_of(learner.run(roster)), roster.facts).shared
        alone = own.scores(roster.facts.featurizer(texts)).argmax(1) == self.labels[rows]
        shared = model.linear_for(self.site).scores(model.featurizer(texts)).argmax(1) == self.labels[rows]
        groups = np.unique(self._groups[rows], return_inverse=True)[1]
        low, high = difference_interval(
            (np.bincount(groups), np.bincount(groups, shared * 1.0 - alone).astype(float))
        )
        finding = "beats" if low > 0 else "is worse than" if high < 0 else "is not clearly apart from"
        return {
            "records": len(rows),
            "shared": float(shared.mean()),
            "alone": float(alone.mean()),
            "gain_interval": [float(low), float(high)],
            "verdict": f"The shared model {finding} this site's own: {shared.mean():.1%} against {alone.mean():.1%} "
            f"on {len(rows):,} held-out records (95% interval of the gain: {100 * low:+.1f} to {100 * high:+.1f}).",
        }

    @functools.cached_property
    def _groups(self) -> Rows:
        return near_copy_groups(self.texts)

    @property
    def _unseen(self) -> Rows:
        """The held-out records that have no near copy in training."""
        return self.held[~np.isin(self._groups[self.held], self._groups[self.train])]

    def _texts(self, rows: Rows) -> list[str]:
        return [self.texts[row] for row in rows.tolist()]

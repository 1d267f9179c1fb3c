"""Made-up results for the tests of storage, ranking and pages."""

import numpy as np

from rca_fab_bench.results.model import DatasetId, Privacy, Result
from rca_fab_bench.results.scoring import SCORER_VERSION, score
from rca_fab_bench.tasks.task import TestSet

LABELS = list("abcdefgh")
FRAMES = np.arange(480) // 12
TEST = TestSet(
    [str(index) for index in range(480)], [""] * 480, FRAMES % 8, [f"f{frame:02}" for frame in FRAMES]
)


def frame_scores(right, seeds=2):
    """The scores of getting these of the 40 frames (a number means the first so many) right, and no other."""
    right = range(right) if isinstance(right, int) else right
    predictions = np.where(np.isin(FRAMES, list(right)), TEST.labels, (TEST.labels + 1) % 8)
    return score(TEST, np.tile(predictions, (seeds, 1, 1)), LABELS)


def made_up(
    name, right=20, *, epsilon=None, unit="client", delta=1e-5, config="alpha1", sha256="0" * 64, **fields
):
    seeds = fields.setdefault("seeds", [0, 1])
    defaults = {
        "method": "fedavg",
        "dataset": DatasetId(config=config, version="1.0.0", sha256=sha256),
        "track": "federated",
        "features": "vocabulary",
        "scores": {
            "test_id": frame_scores(right, len(seeds)),
            "test_template_disjoint": frame_scores(8, len(seeds)),
        },
        "communication_bytes": None if fields.get("track") == "self-reported" else 294912,
        "scorer_version": SCORER_VERSION,
        "command": "rca-fab-bench run fedavg",
    }
    if epsilon is not None:
        privacy = Privacy(
            epsilon=epsilon,
            epsilon_rdp=None,
            delta=delta,
            unit=unit,
            trusted_server=True,
            releases=12,
            sampled=True,
        )
        defaults |= {"track": f"{unit}-dp", "privacy": privacy, "random_labels": {"test_id": 0.131}}
    return Result(name=name, **defaults | fields)

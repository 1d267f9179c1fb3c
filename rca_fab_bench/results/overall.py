"""One result over several tasks, for a method that was entered on them all. It ranks as any other result does."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable

import msgspec

from rca_fab_bench.results.model import FEATURES, DatasetId, Result, weakest
from rca_fab_bench.tasks import registry

OVERALL = "overall"
_WEAKEST_FIRST = ("centralized", "federated", "record-dp", "client-dp", "local")


class Overall(Result, kw_only=True, frozen=True, dict=True):
    """`entries` has each task's, `scores` all of theirs as "TASK TEST". It has their weakest claim."""

    entries: dict[str, Result]

    @property
    def implied_gap(self) -> None:
        return None


def overall(entries: Iterable[Result]) -> list[Overall]:
    """One for each name that is on every task of the suite with the same code and settings."""
    found: dict[Hashable, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for entry in entries:
        if entry.source and entry.track in _WEAKEST_FIRST:
            found[_setup(entry)][entry.dataset.config].append(entry)
    # A board may hold several revisions of a task's data. Each combination of them is a dataset of its own.
    return [
        _joined(parts)
        for by_task in found.values()
        for parts in itertools.product(*(by_task[task] for task in registry.SUITE))
    ]


def _setup(entry: Result) -> Hashable:
    settings = entry.source, entry.params, entry.featurizer, entry.seeds, entry.scorer_version
    return entry.name, msgspec.json.encode(settings, order="sorted")


def _joined(parts: tuple[Result, ...]) -> Overall:
    digest = hashlib.sha256(msgspec.json.encode([part.dataset for part in parts])).hexdigest()
    shared = (
        "name",
        "method",
        "params",
        "featurizer",
        "seeds",
        "scorer_version",
        "source",
    )
    track = min((part.track for part in parts), key=_WEAKEST_FIRST.index)
    guarantees = [part.privacy for part in parts if part.privacy and track.endswith("-dp")]
    return Overall(
        **{field: getattr(parts[0], field) for field in shared},
        entries={part.dataset.config: part for part in parts},
        dataset=DatasetId(config=OVERALL, version=parts[0].dataset.version, sha256=digest),
        scores={f"{part.dataset.config} {test}": part.scores[test] for part in parts for test in part.tests},
        track=track,
        features=max((part.features for part in parts), key=FEATURES.index),
        privacy=weakest(guarantees) if guarantees else None,
        random_labels={
            f"{part.dataset.config} {test}": accuracy
            for part in parts
            for test, accuracy in (part.random_labels or {}).items()
        },
        personalised=any(part.personalised for part in parts),
        communication_bytes=sum(part.communication_bytes or 0 for part in parts),
    )

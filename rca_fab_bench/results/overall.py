"""One result over several tasks, for a method that was entered on them all. It ranks as any other result does."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable

import msgspec

from rca_fab_bench.results.model import DatasetId, Result
from rca_fab_bench.tasks import registry

OVERALL = "overall"


class Overall(Result, kw_only=True, frozen=True, dict=True):
    """`entries` has each task's, `scores` all of theirs as "TASK TEST". Bytes are their sum, ε their largest."""

    entries: dict[str, Result]

    @property
    def implied_gap(self) -> None:
        return None


def overall(entries: Iterable[Result]) -> list[Overall]:
    """One for each name that is on every task of the suite with the same code and settings, and on one track."""
    found: dict[Hashable, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for entry in entries:
        if entry.source and entry.source.kind == "code":
            found[_setup(entry)][entry.dataset.config].append(entry)
    # A board may hold several revisions of a task's data. Each combination of them is a dataset of its own.
    return [
        _joined(parts)
        for by_task in found.values()
        for parts in itertools.product(*(by_task[task] for task in registry.SUITE))
    ]


def _setup(entry: Result) -> Hashable:
    settings = entry.source, entry.params, entry.featurizer, entry.seeds
    group = entry.track, entry.features, entry.privacy and entry.privacy.delta, entry.scorer_version
    return entry.name, msgspec.json.encode(settings, order="sorted"), group


def _joined(parts: tuple[Result, ...]) -> Overall:
    digest = hashlib.sha256(msgspec.json.encode([part.dataset for part in parts])).hexdigest()
    shared = (
        "name",
        "method",
        "params",
        "track",
        "features",
        "featurizer",
        "seeds",
        "scorer_version",
        "source",
    )
    privacy = max((part.privacy for part in parts if part.privacy), key=lambda p: p.epsilon, default=None)
    trusted = any(part.privacy and part.privacy.trusted_server for part in parts)
    return Overall(
        **{field: getattr(parts[0], field) for field in shared},
        entries={part.dataset.config: part for part in parts},
        dataset=DatasetId(config=OVERALL, version=parts[0].dataset.version, sha256=digest),
        scores={f"{part.dataset.config} {test}": part.scores[test] for part in parts for test in part.tests},
        privacy=privacy and msgspec.structs.replace(privacy, trusted_server=trusted),
        random_labels={
            f"{part.dataset.config} {test}": accuracy
            for part in parts
            for test, accuracy in (part.random_labels or {}).items()
        },
        personalised=any(part.personalised for part in parts),
        communication_bytes=sum(part.communication_bytes or 0 for part in parts),
    )

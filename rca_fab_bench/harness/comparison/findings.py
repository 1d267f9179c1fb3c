"""What a comparison on a user's own records finds. Scores are fractions, and None where nothing was tested."""

import itertools
from typing import Any

from msgspec import Struct

from rca_fab_bench.results.model import Privacy
from rca_fab_bench.results.resampling import Metrics

SCHEMA_VERSION = 2
# The budget that the verdict quotes, or the nearest to it. It is fixed so that no score picks it.
QUOTED_EPSILON = 8.0
TINY_SITE = 10  # Sites with fewer records are reported together.


def distance_from_quoted(params: dict[str, Any]) -> float:
    return abs(params["epsilon"] - QUOTED_EPSILON)


class Data(Struct, kw_only=True, frozen=True):
    """`rows` is the sum of `records`, `repeats` and the `skipped` rows, which go by the cell that they lack.

    `near_copies` counts the texts that join another's group. `similar_sites` differ only by a suffix such as "Inc".
    """

    columns: dict[str, str]
    rows: int
    records: int
    repeats: int
    skipped: dict[str, int]
    texts_at_several_sites: int
    texts_with_several_labels: int
    labels: dict[str, int]
    labels_without_records: list[str]
    sites_without_records: list[str]
    texts_cut: int = 0
    texts_unreadable: int = 0
    near_copies: int = 0
    similar_sites: list[list[str]] = []


class Protocol(Struct, kw_only=True, frozen=True):
    """`cutoff` is the first day of the test period in a split by date. `config` names a task of the benchmark."""

    features: str
    private_features: str
    splits: int
    cutoff: str | None
    site_holdouts: int
    seed: int
    config: str | None = None


class Site(Struct, kw_only=True, frozen=True):
    """The first method's scores on one site's test records, on those of tiny sites (its `members`), or of all.

    `skew` is the total variation distance from the label shares of all sites; for all sites, its mean.
    `held_out` is a federated model that this site took no part in. The last three are paired differences.
    """

    name: str
    members: list[str] = []
    records: int
    labels: dict[str, int]
    skew: float
    majority: Metrics | None
    own_majority: Metrics | None
    alone: Metrics | None
    federated: Metrics | None
    pooled: Metrics | None
    held_out: Metrics | None
    federated_minus_alone: Metrics | None
    federated_minus_pooled: Metrics | None
    federated_minus_majority: Metrics | None


class MethodScores(Struct, kw_only=True, frozen=True):
    """One federated method, on all sites' test records and on each site's. Bytes are those of one training.

    A private one has the same method's scores `without_noise`, and at the quoted budget `minus_alone_by_site`.
    """

    name: str
    params: dict[str, Any]
    features: str = ""
    track: str
    server_saw: str | None = None
    privacy: Privacy | None
    communication_bytes: int
    scores: Metrics
    by_site: dict[str, Metrics | None]
    minus_first: Metrics
    minus_alone: Metrics | None
    minus_alone_by_site: dict[str, Metrics | None] = {}
    minus_majority: Metrics
    without_noise: Metrics | None = None
    minus_without_noise: Metrics | None = None


class Cause(Struct, frozen=True):
    """The share of a label's test records that each model names correctly. `private` is the first quoted point."""

    label: str
    records: int
    alone: float
    federated: float
    private: float | None = None


class Confusion(Struct, frozen=True):
    """The federated model gives `predicted` for so many `records` of `label`, a `share` of them."""

    label: str
    predicted: str
    records: float
    share: float


class Findings(Struct, kw_only=True, frozen=True):
    """`methods` starts with the one that `overall` and `sites` describe. `private` holds the privacy curves."""

    schema_version: int = SCHEMA_VERSION
    data: Data
    protocol: Protocol
    overall: Site
    sites: list[Site]
    methods: list[MethodScores]
    private: list[MethodScores]
    causes: list[Cause] = []
    confusions: list[Confusion] = []
    pooling_bytes: int

    @property
    def curves(self) -> list[list[MethodScores]]:
        """`private`, method by method."""
        return [list(curve) for _, curve in itertools.groupby(self.private, lambda point: point.name)]

    @property
    def quoted(self) -> list[MethodScores]:
        """The point of each curve that the verdict speaks of. Each site's sentence has the first."""
        return [min(curve, key=lambda point: distance_from_quoted(point.params)) for curve in self.curves]

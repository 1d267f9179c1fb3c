"""What a comparison on a user's own records finds. Scores are fractions, and None where nothing was tested."""

from typing import Any

from msgspec import Struct

from rca_fab_bench.results.model import Privacy
from rca_fab_bench.results.resampling import Metrics


class Data(Struct, kw_only=True, frozen=True):
    """`rows` is the sum of `records`, `repeats` and the `skipped` rows, which go by the cell that they lack."""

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


class Protocol(Struct, kw_only=True, frozen=True):
    """`cutoff` is the first day of the test period in a split by date."""

    features: str
    private_features: str
    splits: int
    cutoff: str | None
    site_holdouts: int
    seed: int


class Site(Struct, kw_only=True, frozen=True):
    """The first method's scores on one site's test records, or on those of all sites.

    `skew` is the total variation distance from the label shares of all sites; for all sites, its mean.
    `held_out` is a federated model that this site took no part in. The last three are paired differences.
    """

    name: str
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
    """One federated method, on all sites' test records and on each site's. Bytes are those of one training."""

    name: str
    params: dict[str, Any]
    track: str
    privacy: Privacy | None
    communication_bytes: int
    scores: Metrics
    by_site: dict[str, Metrics | None]
    minus_first: Metrics
    minus_alone: Metrics | None
    minus_majority: Metrics


class Findings(Struct, kw_only=True, frozen=True):
    """`methods` starts with the one that `overall` and `sites` describe. `private` holds the privacy curves."""

    schema_version: int = 1
    data: Data
    protocol: Protocol
    overall: Site
    sites: list[Site]
    methods: list[MethodScores]
    private: list[MethodScores]
    pooling_bytes: int

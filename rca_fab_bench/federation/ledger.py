"""The record of all that passed between clients and server. Track, ε and bytes follow from it alone."""

from dataclasses import dataclass, field
from typing import Literal

from rca_fab_bench.federation.server import Kind
from rca_fab_bench.privacy.accounting import Gaussian

Track = Literal["centralized", "local", "federated", "client-dp", "record-dp"]


@dataclass(slots=True)
class Exchange:
    """One call. `noise_std` and `clipped_fraction` are diagnostics, which the method never sees."""

    kind: Kind
    bytes: float
    passes: float
    read_text: bool
    records_sent: bool = False
    mechanism: Gaussian | None = None
    clip: float | None = None
    noise_std: float | None = None
    clipped_fraction: float | None = None


@dataclass
class Ledger:
    exchanges: list[Exchange] = field(default_factory=list)
    # Clients' own models have seen their records without noise, so scoring them ends a privacy claim.
    scored_at_clients: bool = False

    @property
    def releases(self) -> list[Exchange]:
        """The exchanges in which something reached the server."""
        return [exchange for exchange in self.exchanges if exchange.kind != "local"]

    @property
    def mechanisms(self) -> list[Gaussian]:
        return [exchange.mechanism for exchange in self.exchanges if exchange.mechanism]

    @property
    def track(self) -> Track:
        releases, mechanisms = self.releases, self.mechanisms
        if any(release.records_sent for release in releases):
            return "centralized"
        if not releases:
            return "local"
        if self.scored_at_clients or sum(m.noise_multiplier > 0 for m in mechanisms) < len(releases):
            return "federated"
        # A client-level release protects each of its records as well, so a mix composes at record level.
        return "record-dp" if any(m.unit == "record" for m in mechanisms) else "client-dp"

    @property
    def bytes(self) -> int:
        return round(sum(exchange.bytes for exchange in self.exchanges))

    @property
    def passes(self) -> float:
        return round(sum(exchange.passes for exchange in self.exchanges), 6)

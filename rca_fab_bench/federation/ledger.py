"""The record of all that passed between clients and server. Track, ε and bytes follow from it alone."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from rca_fab_bench.federation.server import Kind, Sites
from rca_fab_bench.privacy.accounting import Gaussian

# Weakest claim first.
DerivedTrack = Literal["centralized", "federated", "record-dp", "client-dp", "local"]
# Most first. Sums alone are what secure aggregation could carry.
ServerView = Literal["records", "messages", "sums", "nothing"]


@dataclass(slots=True)
class Exchange:
    """One call, with the `sites` that took part. `noise_std` and `clipped_fraction` never reach the method."""

    kind: Kind
    sites: Sites
    server_saw: ServerView
    bytes_down: int
    bytes_up: int
    passes: float
    read_text: bool
    mechanism: Gaussian | None = None
    clip: float | None = None
    noise_std: float | None = None
    clipped_fraction: float | None = None


@dataclass
class Ledger:
    exchanges: list[Exchange] = field(default_factory=list)
    # Clients' own models were scored. They never leave their sites, so they cost the others' view no privacy.
    scored_at_clients: bool = False

    @classmethod
    def joined(cls, ledgers: Iterable["Ledger"]) -> "Ledger":
        """Several runs as one, whose track is the weakest of any."""
        ledgers = list(ledgers)
        exchanges = [exchange for ledger in ledgers for exchange in ledger.exchanges]
        return cls(exchanges, any(ledger.scored_at_clients for ledger in ledgers))

    @property
    def releases(self) -> list[Exchange]:
        """The exchanges in which something reached the server."""
        return [exchange for exchange in self.exchanges if exchange.kind != "local"]

    @property
    def mechanisms(self) -> list[Gaussian]:
        return [exchange.mechanism for exchange in self.exchanges if exchange.mechanism]

    def accounts(self, *planned: tuple[Sites, Gaussian]) -> list[tuple[Gaussian, ...]]:
        """The private releases that each site took part in, and then `planned` ones. Equal accounts come once."""
        private = [*((each.sites, each.mechanism) for each in self.exchanges if each.mechanism), *planned]
        if len({sites for sites, _ in private}) == 1:
            return [tuple(mechanism for _, mechanism in private)]
        accounts: dict[int, list[Gaussian]] = {}
        for sites, mechanism in private:
            for site in sites:
                accounts.setdefault(site, []).append(mechanism)
        return list(dict.fromkeys(map(tuple, accounts.values())))

    @property
    def server_saw(self) -> ServerView:
        seen = {exchange.server_saw for exchange in self.exchanges}
        return next((view for view in ("records", "messages", "sums") if view in seen), "nothing")

    @property
    def track(self) -> DerivedTrack:
        releases, mechanisms = self.releases, self.mechanisms
        if self.server_saw == "records":
            return "centralized"
        if not releases:
            return "local"
        if sum(m.noise_multiplier > 0 for m in mechanisms) < len(releases):
            return "federated"
        # A client-level release protects each of its records as well, so a mix composes at record level.
        return "record-dp" if any(m.unit == "record" for m in mechanisms) else "client-dp"

    @property
    def bytes_down(self) -> int:
        return sum(exchange.bytes_down for exchange in self.exchanges)

    @property
    def bytes_up(self) -> int:
        return sum(exchange.bytes_up for exchange in self.exchanges)

    @property
    def bytes(self) -> int:
        return self.bytes_down + self.bytes_up

    @property
    def passes(self) -> float:
        return round(sum(exchange.passes for exchange in self.exchanges), 6)

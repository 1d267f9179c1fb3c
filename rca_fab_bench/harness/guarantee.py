"""The privacy that a sequence of releases gives, as it stands in a result. This imports no torch."""

from collections.abc import Sequence

from rca_fab_bench.privacy import accounting
from rca_fab_bench.privacy.accounting import DELTA, Gaussian
from rca_fab_bench.results.model import Privacy


def guarantee(releases: Sequence[Gaussian], delta: float = DELTA) -> Privacy:
    """The releases composed, at the weakest unit and with the most trust that any of them needs."""
    sampled = any(release.sampled for release in releases)
    return Privacy(
        epsilon=accounting.exact_epsilon(releases, delta),
        epsilon_rdp=None if sampled else accounting.rdp_epsilon(accounting.gaussian_mu(releases), delta),
        delta=delta,
        unit="record" if any(release.unit == "record" for release in releases) else "client",
        trusted_server=any(release.noise_at == "server" for release in releases),
        releases=len(releases),
        sampled=sampled,
    )

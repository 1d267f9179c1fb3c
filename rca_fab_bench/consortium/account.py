"""A site's policy, and its account of all that it has released."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from rca_fab_bench.consortium.letters import Step
from rca_fab_bench.consortium.storage import Versioned, load, store
from rca_fab_bench.consortium.wire import RefusalError
from rca_fab_bench.models.manifest import Protect
from rca_fab_bench.privacy.accounting import Gaussian, Unit, gaussian_epsilon, gaussian_mu

EXACT = Gaussian(0.0)


class Charge(msgspec.Struct, frozen=True):
    """One release. An exact one has a `noise_multiplier` of 0."""

    id: str
    run: str
    unit: Unit
    noise_multiplier: float


class Books(Versioned):
    """`singled_out` has digests of the records that were alone in a row of an exact sum."""

    charges: list[Charge]
    singled_out: list[str]


class Account:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.books = load(path, Books, "account") if path.exists() else Books([], [])

    def enter(self, charge: Charge) -> None:
        """Once, however often it is entered."""
        if charge not in self.books.charges:
            self.books.charges.append(charge)
        store(self.path, self.books)

    def epsilon(self, protect: Protect, planned: Iterable[Gaussian] = ()) -> float:
        """The ε of all releases, and then `planned` ones.

        The coordinator chooses each release after seeing the last. A limit on the sum of μ² holds even so (Smith and
        Thakurta, 2022), which is not known of the bounds that give credit for sampling. So sampling earns none.
        """
        releases = [*(Gaussian(each.noise_multiplier, each.unit) for each in self.books.charges), *planned]
        if protect == "site" and any(each.unit == "record" for each in releases):
            return math.inf
        return gaussian_epsilon(gaussian_mu(releases))


@dataclass(frozen=True)
class Policy:
    """Without a `max_epsilon`, sums may leave exactly."""

    max_epsilon: float | None
    protect: Protect = "record"

    def permit(self, steps: list[Step], account: Account) -> None:
        """Refuse unless all of `steps` may be taken. This looks at no record."""
        if any(step.kind in ("gather", "pooled") for step in steps):
            raise RefusalError("A site sends means only, and nothing for fed.gather or fed.pooled.")
        planned = [step.gaussian or EXACT for step in steps]
        if any(each.sample_rate < 1e-6 or each.noise_multiplier > 1e9 for each in planned):
            raise RefusalError("The sample rate or the noise is so extreme that sums could overflow.")
        if self.max_epsilon is None:
            return
        if any(step.kind == "local" for step in steps) or not all(each.noise_multiplier for each in planned):
            raise RefusalError(
                f"This site allows only releases with noise. Train with --epsilon E --protect {self.protect}."
            )
        if self.protect == "site" and any(each.unit == "record" for each in planned):
            raise RefusalError("This site protects its records as a whole. Train with --protect site.")
        spent, total = account.epsilon(self.protect), account.epsilon(self.protect, planned)
        if total > self.max_epsilon:
            raise RefusalError(
                f"This would take the site from ε = {spent:.4g} to {total:.6g}, and its limit is {self.max_epsilon:g}."
            )

"""One method on one roster with one seed."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from rca_fab_bench import randomness
from rca_fab_bench.federation.ledger import Ledger
from rca_fab_bench.federation.roster import Roster
from rca_fab_bench.federation.server import Call


@dataclass(eq=False)
class Run:
    """`method(federation, **params)`, to be carried out by `scheduler.execute`, which fills in the rest.

    `tap(call, release)`, if given, sees every exchange and returns the release that the server gets.
    `rewrite(call)`, if given, returns the call that the clients carry out in its place.
    """

    method: Callable[..., Any]
    params: dict[str, Any]
    roster: Roster
    seed: int
    tap: Callable[[Call, Any], Any] | None = None
    rewrite: Callable[[Call], Call] | None = None
    ledger: Ledger = field(default_factory=Ledger)
    states: dict[int, dict[str, Any]] = field(default_factory=dict)
    models: list[Any] = field(default_factory=list)

    def key(self, purpose: str) -> int:
        """The key of this seed's stream for `purpose` in the current call."""
        return randomness.key(self.seed, purpose, len(self.ledger.exchanges))


def seed_global_generators(key: int) -> None:
    """Make ordinary code that uses torch's, NumPy's or Python's global generator repeatable."""
    torch.default_generator.manual_seed(key)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(key)
    np.random.seed(key >> 32)
    random.seed(key)

"""One method on one roster with one seed, and all that the harness keeps for it."""

import random
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from rca_fab_bench import randomness
from rca_fab_bench.features.reweighting import Reweighting
from rca_fab_bench.federation.ledger import Ledger
from rca_fab_bench.federation.own_code import OwnCode
from rca_fab_bench.federation.parcels import pack
from rca_fab_bench.federation.roster import Roster
from rca_fab_bench.federation.server import Call, ClientFunction, LocalModels

Tap = Callable[["Run", Call, Callable[[Call], Any]], Any]


@dataclass(eq=False)
class Run:
    """`method(federation, **params)`, to be carried out by `scheduler.execute`, which fills in the rest.

    `observe(run, final)` is called whenever `models` holds a checkpoint's or the final ones. `tap(run, call, ask)`, if
    given, stands between the server and `ask`, which carries out a call. With `secret`, noise and samples cannot be
    repeated, so that the run's ε is a true guarantee.
    """

    method: Callable[..., Any]
    params: dict[str, Any]
    roster: Roster
    seed: int
    code: OwnCode = field(default_factory=OwnCode)
    batching: bool = True
    max_epsilon: float | None = None
    observe: Callable[["Run", bool], None] | None = None
    tap: Tap | None = None
    ledger: Ledger = field(default_factory=Ledger)
    secret: bool = False
    runtime: Callable[["Run", Call], Any] | None = None  # carries out every call, in place of the usual ones
    models: list[Any] = field(default_factory=list)
    owners: list[int | None] = field(default_factory=list)  # each model's site, or None for a shared one
    # What lies at the sites: their states, the digests of what they have been sent, and their own models by call.
    states: dict[int, dict[str, Any]] = field(default_factory=dict)
    received: dict[int, set[Hashable]] = field(default_factory=dict)
    public: set[Hashable] = field(default_factory=set)
    local_models: WeakKeyDictionary[LocalModels, list[Any]] = field(default_factory=WeakKeyDictionary)
    # By its code: each client function so far, and the count of numbers in its latest message.
    message_numbers: dict[Hashable, int] = field(default_factory=dict)
    functions: dict[Hashable, ClientFunction] = field(default_factory=dict)
    _reweighted: tuple[Reweighting, Roster] | None = None

    def roster_for(self, call: Call) -> Roster:
        """The records as a call's function sees them. Sites keep those of the latest reweighting."""
        roster = self.roster
        if call.reweighting:
            if not self._reweighted or self._reweighted[0] is not call.reweighting:
                self._reweighted = call.reweighting, roster.reweighted(call.reweighting)
            roster = self._reweighted[1]
        return roster.pooled(call.sites) if call.kind == "pooled" else roster

    def forget(self) -> None:
        """Let go of what lies at the sites."""
        self._reweighted = None
        for kept in (self.states, self.received, self.local_models, self.functions):
            kept.clear()

    def hint(self) -> str:
        """For a server that fails, perhaps because it hoped to find what its clients left in a list or a dict."""
        code = OwnCode(self.code.home)
        code.named = []
        pack(None, self.functions.values(), code, lenient=True)
        if not any(isinstance(each, list | dict | set) and not each for each in code.named):
            return ""
        return (
            ". Note that each client works on its own copy of the globals and closures that its function uses. "
            "What it adds to those never reaches the server: only its return value does"
        )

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

"""Calls that are served together, and the blocks in which their messages come back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from rca_fab_bench import randomness
from rca_fab_bench.federation.messages import Layout, flatten, unflatten
from rca_fab_bench.federation.roster import Roster
from rca_fab_bench.federation.run import Run
from rca_fab_bench.federation.server import Call
from rca_fab_bench.federation.views import Holder, Usage
from rca_fab_bench.privacy.mechanism import Outer, Part

Indices = NDArray[np.int64]


@dataclass(slots=True)
class Batch:
    """Runs that wait on calls of one shape: a grid [worlds, settings], listed world by world.

    The runs of a world have the same roster and seed, so they share their records and their random draws.
    """

    runs: list[Run]
    calls: list[Call]
    settings: int = 1
    worlds: int = field(init=False)
    call: Call = field(init=False)
    per_record: bool = field(init=False)
    sample_rate: float = field(init=False)

    def __post_init__(self) -> None:
        self.worlds = len(self.runs) // self.settings
        self.call = self.calls[0]
        mechanism = self.call.mechanism
        self.per_record = mechanism is not None and mechanism.unit == "record"
        self.sample_rate = mechanism.sample_rate if mechanism else 1.0

    def roster(self, world: int = 0) -> Roster:
        roster = self.runs[world * self.settings].roster
        return roster.pooled if self.call.kind == "pooled" else roster

    def keys(self, purpose: str) -> randomness.Keys:
        """Each world's stream for `purpose` in this call."""
        return np.array([run.key(purpose) for run in self.runs[:: self.settings]], np.uint64)

    def state_owners(self, units: Indices) -> list[int]:
        """The units' keys in `Run.states`; none if they may have no state. The pool has a key of its own."""
        if self.per_record or self.sample_rate < 1:
            return []
        return [-1] if self.call.kind == "pooled" else units.tolist()

    def invoke(self, view: Holder, tensors: Sequence[Tensor]) -> tuple[Layout, list[Any]]:
        """Run the function on one view with the broadcast `tensors`, and take its message apart."""
        call = self.call
        args, kwargs = unflatten(call.layout, iter(tensors), view.under_vmap)
        message = call.function(view, *args, **kwargs, **{name: value for name, _, value in call.settings})
        if call.kind in ("pooled", "local") and not view.under_vmap:
            return ("constant", (object, message)), []  # It stays where it was made, so it may be anything.
        parts: list[Any] = []
        return flatten(message, parts, averaged=call.kind == "mean"), parts


@dataclass(slots=True)
class Block:
    """Some units' messages, as parts [worlds, units, settings, ...]."""

    units: Indices
    layout: Layout
    parts: list[Part]
    usage: Usage


def map_parts(function: Callable[[Tensor], Tensor], parts: Sequence[Part]) -> list[Part]:
    return [Outer(*map(function, part)) if isinstance(part, Outer) else function(part) for part in parts]

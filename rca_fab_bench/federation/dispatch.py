"""Running a client function: one unit at a time, or for a block of units and runs under `torch.vmap`."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rca_fab_bench import randomness
from rca_fab_bench.errors import MethodError
from rca_fab_bench.federation.messages import Layout, flatten, unflatten
from rca_fab_bench.federation.roster import Roster
from rca_fab_bench.federation.run import Run, seed_global_generators
from rca_fab_bench.federation.server import Call
from rca_fab_bench.federation.views import Client, Record, Usage
from rca_fab_bench.privacy.mechanism import Outer, Part

# The elements that one block may hold: enough to hide vmap's overhead, few enough to stay in cache.
BLOCK_ELEMENTS = 2_000_000
# From this size, copying a broadcast for every record costs more than the function, so records share one copy.
SHARED_ELEMENTS = 2_000

Indices = NDArray[np.int64]

_FIRST_NUMBERS = np.random.RandomState(0).random(), random.Random(0).random()


@dataclass(slots=True)
class Batch:
    """Runs that wait on calls of one shape, as a grid [worlds][settings].

    The runs of a world have the same roster and seed, so they share their records and their random draws.
    """

    runs: list[list[Run]]
    calls: list[list[Call]]

    @property
    def call(self) -> Call:
        return self.calls[0][0]

    @property
    def per_record(self) -> bool:
        return self.call.mechanism is not None and self.call.mechanism.unit == "record"

    @property
    def sample_rate(self) -> float:
        return self.call.mechanism.sample_rate if self.call.mechanism else 1.0

    def roster(self, world: int = 0) -> Roster:
        roster = self.runs[world][0].roster
        return roster.pooled if self.call.kind == "pooled" else roster

    def keys(self, purpose: str) -> randomness.Keys:
        return np.array([world[0].key(purpose) for world in self.runs], np.uint64)

    @property
    def broadcast_elements(self) -> int:
        return sum(tensor.numel() for tensor in self.call.tensors)

    def unit_elements(self, records: int, message: int | None = None, shared: bool = False) -> int:
        """The elements that one unit needs in one world. A message of unknown size is taken for a Gram matrix."""
        width = self.roster().x.shape[1]
        broadcast = 0 if shared else self.broadcast_elements
        return records * width + len(self.runs[0]) * max(broadcast, width**2 if message is None else message)


@dataclass(slots=True)
class Block:
    """Some units' messages, as parts [worlds, units, settings, ...]."""

    units: Indices
    layout: Layout
    parts: list[Part]
    usage: Usage


def blocks(batch: Batch, units: Indices) -> Iterator[Block]:
    """Run the batch's function on `units`: clients, or records if the release is per record."""
    if not batch.call.batched:
        keys = randomness.bits_at(batch.keys("client"), units)
        for position in range(len(units)):
            yield _plain_block(batch, units[position : position + 1], keys[position : position + 1])
        return
    sizes = np.ones_like(units) if batch.per_record else np.array(batch.roster().sizes)[units]
    message = None
    shared = batch.per_record and len(batch.runs) == 1 and batch.broadcast_elements >= SHARED_ELEMENTS
    for size in sorted(set(sizes.tolist())):
        cohort = units[sizes == size]
        while len(cohort):
            count = max(1, BLOCK_ELEMENTS // (len(batch.runs) * batch.unit_elements(size, message, shared)))
            try:
                block = _vmapped_block(batch, cohort[:count], size, shared)
            except RuntimeError:
                if not shared:
                    raise
                shared = False  # vmap refuses to write a record's values into a shared tensor in place.
                continue
            message = sum(tensor.shape[3:].numel() for tensor in _factors(block.parts))
            cohort = cohort[count:]
            yield block


def _invoke(batch: Batch, view: Client | Record, tensors: Sequence[Tensor]) -> tuple[Layout, list[Any]]:
    call = batch.call
    args, kwargs = unflatten(call.layout, iter(tensors), view.under_vmap)
    message = call.function(view, *args, **kwargs, **{name: value for name, _, value in call.settings})
    if call.kind in ("pooled", "local") and not view.under_vmap:
        return ("constant", (object, message)), []  # It stays where it was made, so it may be anything.
    parts: list[Any] = []
    return flatten(message, parts, averaged=call.kind == "mean"), parts


def _plain_block(batch: Batch, units: Indices, keys: randomness.Keys) -> Block:
    run, roster, unit, usage = batch.runs[0][0], batch.roster(), int(units[0]), Usage()
    view: Client | Record
    # Everything is copied on the way in and out, as a network would, so that changes in place stay private.
    if batch.per_record:
        x, y, texts = roster.x[unit].clone(), roster.y[unit].clone(), [roster.texts[unit]]
        view = Record(roster.label_names, keys, 0, unit, x, y, texts, None, usage)
    else:
        rows = slice(roster.starts[unit], roster.starts[unit] + roster.sizes[unit])
        x, y, texts = roster.x[rows].clone(), roster.y[rows].clone(), roster.texts[rows]
        state = run.states.setdefault(_state_key(batch, unit), {}) if batch.sample_rate == 1 else None
        view = Client(roster.label_names, keys, 0, unit, x, y, texts, state, usage)
    seed_global_generators(int(keys[0]))
    layout, parts = _invoke(batch, view, [tensor.clone() for tensor in batch.call.tensors])
    return Block(units, layout, _map(lambda t: t.to(x.device, copy=True)[None, None, None], parts), usage)


def _vmapped_block(batch: Batch, units: Indices, size: int, shared: bool) -> Block:
    roster, usage = batch.roster(), Usage()
    worlds, settings, device = len(batch.runs), len(batch.runs[0]), roster.x.device
    keys = randomness.bits_at(batch.keys("client")[:, None], units).ravel()
    stateful = not batch.per_record and batch.sample_rate == 1
    layouts = []

    def for_setting(row: Tensor, index: Tensor, x: Tensor, y: Tensor, tensors: Any, state: Any) -> Any:
        state = dict(state) if stateful else None
        view = (Record if batch.per_record else Client)(
            roster.label_names, keys, row, index, x, y, None, state, usage
        )
        layout, parts = _invoke(batch, view, tensors)
        layouts.append(layout)
        # vmap needs a tensor to return, even from a function that sends nothing.
        return (
            _map(lambda t: t.to(device), parts),
            {k: torch.as_tensor(v) for k, v in (state or {}).items()},
            row,
        )

    def spread(tensors: Sequence[Tensor], *leading: int) -> Tensor:
        """[worlds × units, settings, ...], without the settings axis when there is one setting."""
        shape = tensors[0].shape
        grid = torch.stack(list(tensors)).view(*leading, *shape).expand(worlds, len(units), settings, *shape)
        return grid.contiguous().view(worlds * len(units), *([settings] if settings > 1 else []), *shape)

    calls = [call for world in batch.calls for call in world]
    broadcast = [
        torch.stack(same).squeeze(0) if shared else spread(same, worlds, 1, settings)
        for same in zip(*(c.tensors for c in calls), strict=True)
    ]
    owners = [_state_key(batch, unit) for unit in units.tolist()] if stateful else []
    names = batch.runs[0][0].states.get(owners[0], ()) if owners else ()
    state = {
        name: spread(
            [r.states[o][name] for w in batch.runs for o in owners for r in w], worlds, len(units), settings
        )
        for name in names
    }
    rows = torch.arange(worlds * len(units), device=device)
    indices = torch.from_numpy(np.tile(units, worlds)).to(device)

    def for_unit(row: Tensor, index: Tensor, x: Tensor, y: Tensor, tensors: Any, state: Any) -> Any:
        if settings == 1:
            return for_setting(row, index, x, y, tensors, state)
        # The first input only gives vmap the number of settings, which may have no tensor to differ in.
        for_all = torch.vmap(lambda _, tensors, state: for_setting(row, index, x, y, tensors, state))
        return for_all(torch.empty(settings), tensors, state)

    with _without_global_generators():
        for_units = torch.vmap(for_unit, (0, 0, 0, 0, None, 0) if shared else 0)
        parts, state, _ = for_units(rows, indices, *_records(batch, units, size), broadcast, state)

    def grid(tensor: Tensor) -> Tensor:
        return tensor.reshape(worlds, len(units), settings, *tensor.shape[1 + (settings > 1) :])

    if state or names:
        states = [
            run.states.setdefault(owner, {}) for world in batch.runs for owner in owners for run in world
        ]
        values = {name: grid(tensor).flatten(0, 2).unbind() for name, tensor in state.items()}
        for position, kept in enumerate(states):
            kept.clear()
            kept.update({name: value[position] for name, value in values.items()})
    return Block(units, layouts[0], _map(grid, parts), usage)


def _records(batch: Batch, units: Indices, size: int) -> tuple[Tensor, Tensor]:
    """Copies of the units' features and labels in every world, [worlds × units, ...]."""
    first = batch.roster()
    rows = units if batch.per_record else (first.starts[units, None] + np.arange(size)).ravel()
    index = torch.from_numpy(rows).to(first.x.device)
    x = first.x.new_empty(len(batch.runs), len(rows), first.x.shape[1])
    y = first.y.new_empty(len(batch.runs), len(rows))
    for world, (world_x, world_y) in enumerate(zip(x.unbind(), y.unbind(), strict=True)):
        torch.index_select(batch.roster(world).x, 0, index, out=world_x)
        torch.index_select(batch.roster(world).y, 0, index, out=world_y)
    shape = (-1,) if batch.per_record else (-1, size)
    return x.view(*shape, x.shape[-1]), y.view(shape)


def _state_key(batch: Batch, client: int) -> int:
    """The pool keeps its state apart from the clients'."""
    return -1 if batch.call.kind == "pooled" else client


@contextmanager
def _without_global_generators() -> Iterator[None]:
    """vmap refuses torch's generator by itself. If NumPy's or Python's is used, its next number changes."""
    seed_global_generators(0)
    yield
    if (np.random.random(), random.random()) != _FIRST_NUMBERS:
        raise MethodError(
            "a @batched function used a global random generator, which would give every client the same value: "
            "use client.normal, client.uniform or client.shuffles"
        )


def _factors(parts: Sequence[Part]) -> Iterator[Tensor]:
    for part in parts:
        yield from part if isinstance(part, Outer) else [part]


def _map(function: Any, parts: Sequence[Part]) -> list[Part]:
    return [Outer(*map(function, part)) if isinstance(part, Outer) else function(part) for part in parts]

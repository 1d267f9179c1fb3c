"""Running `@batched` client code for a block of units and runs at once, under `torch.vmap`.

The outer level runs over worlds × units. The inner one runs over a world's settings, which share its records.
"""

import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rca_fab_bench import randomness
from rca_fab_bench.errors import MethodError
from rca_fab_bench.federation.batch import Batch, Block, Indices, map_parts
from rca_fab_bench.federation.run import seed_global_generators
from rca_fab_bench.federation.views import Client, Record, Usage
from rca_fab_bench.privacy.mechanism import Outer

# The elements that one block may hold: enough to hide vmap's overhead, few enough to stay in cache.
BLOCK_ELEMENTS = 2_000_000
# From this size, copying a broadcast for every record costs more than the function, so records share one copy.
SHARED_ELEMENTS = 2_000

_FIRST_NUMBERS = np.random.RandomState(0).random(), random.Random(0).random()


def worlds_at_once(batch: Batch) -> int:
    """How many of the batch's worlds fit in one block."""
    if batch.sample_rate < 1:
        return 1  # Each world draws a sample of its own.
    sizes = batch.roster().sizes
    units, records = (sum(sizes), 1) if batch.per_record else (len(sizes), max(sizes))
    return max(1, BLOCK_ELEMENTS // (units * _unit_elements(batch, records, _broadcast_elements(batch))))


def blocks(batch: Batch, units: Indices) -> Iterator[Block]:
    """The messages of `units`. Clients of one size go together."""
    sizes = np.ones_like(units) if batch.per_record else np.array(batch.roster().sizes)[units]
    broadcast, message = _broadcast_elements(batch), None
    shared = batch.per_record and batch.worlds == 1 and broadcast >= SHARED_ELEMENTS
    for size in sorted(set(sizes.tolist())):
        cohort = units[sizes == size]
        while len(cohort):
            elements = batch.worlds * _unit_elements(batch, size, 0 if shared else broadcast, message)
            count = max(1, BLOCK_ELEMENTS // elements)
            try:
                block = _block(batch, cohort[:count], size, shared)
            except RuntimeError:
                if not shared:
                    raise
                shared = False  # vmap refuses to write a record's values into a shared tensor in place.
                continue
            factors = [f for part in block.parts for f in (part if isinstance(part, Outer) else [part])]
            message = sum(factor.shape[3:].numel() for factor in factors)
            cohort = cohort[count:]
            yield block


def _broadcast_elements(batch: Batch) -> int:
    return sum(tensor.numel() for tensor in batch.call.tensors)


def _unit_elements(batch: Batch, records: int, broadcast: int, message: int | None = None) -> int:
    """The elements that one unit needs in one world. A message of unknown size is taken for a Gram matrix."""
    width = batch.roster().x.shape[1]
    return records * width + batch.settings * max(broadcast, width**2 if message is None else message)


def _block(batch: Batch, units: Indices, size: int, shared: bool) -> Block:
    grid, settings = (batch.worlds, len(units), batch.settings), batch.settings
    # In the order of the grid: by world, then unit, then setting.
    states = [
        (run.states, owner)
        for start in range(0, len(batch.runs), settings)
        for owner in batch.state_owners(units)
        for run in batch.runs[start : start + settings]
    ]
    names = list(states[0][0].get(states[0][1], ())) if states else []
    # vmap refuses torch's global generator by itself. If NumPy's or Python's is used, its next number changes.
    # Another thread could do that too, but hardly three times running.
    for _ in range(3):
        seed_global_generators(0)
        broadcast = [
            torch.stack(same).squeeze(0) if shared else _spread(same, grid, 1)
            for same in zip(*(call.tensors for call in batch.calls), strict=True)
        ]
        state = {n: _spread([kept[owner][n] for kept, owner in states], grid, len(units)) for n in names}
        block, state = _vmapped(batch, units, size, broadcast, shared, state if states else None)
        if (np.random.random(), random.random()) == _FIRST_NUMBERS:
            break
    else:
        raise MethodError(
            "a @batched function used a global random generator, which would give every client the same value: "
            "use client.normal, client.uniform or client.shuffles"
        )
    if state or names:
        values = {name: tensor.flatten(0, 2).unbind() for name, tensor in state.items()}
        for position, (kept, owner) in enumerate(states):
            kept[owner] = {name: value[position] for name, value in values.items()}
    return block


def _spread(tensors: Sequence[Tensor], grid: tuple[int, int, int], units: int) -> Tensor:
    """Tensors [worlds, `units`, settings] as a copy for each cell of the grid, in the shape that vmap takes."""
    (worlds, all_units, settings), shape = grid, tensors[0].shape
    cells = torch.stack(list(tensors)).view(worlds, units, settings, *shape).expand(*grid, *shape)
    return cells.contiguous().view(worlds * all_units, *([settings] if settings > 1 else []), *shape)


def _vmapped(
    batch: Batch,
    units: Indices,
    size: int,
    broadcast: list[Tensor],
    shared: bool,
    states: dict[str, Tensor] | None,
) -> tuple[Block, dict[str, Tensor]]:
    """The units' messages and new states."""
    roster, usage, layouts = batch.roster(), Usage(), []
    worlds, settings, device = batch.worlds, batch.settings, roster.x.device
    keys = randomness.bits_at(batch.keys("client")[:, None], units).ravel()
    view_type = Record if batch.per_record else Client

    def for_unit(row: Tensor, index: Tensor, x: Tensor, y: Tensor, broadcast: Any, state: Any) -> Any:
        # vmap needs a tensor to take and one to return, even for a function that is sent and sends nothing.
        def for_setting(token: Tensor, broadcast: Any, state: Any) -> Any:
            state = None if states is None else dict(state)
            view = view_type(roster.label_names, keys, row, index, x, y, None, state, usage)
            layout, parts = batch.invoke(view, broadcast)
            layouts.append(layout)
            state = {name: torch.as_tensor(value) for name, value in (state or {}).items()}
            return map_parts(lambda tensor: tensor.to(device), parts), state, token

        if settings == 1:
            return for_setting(row, broadcast, state)
        return torch.vmap(for_setting)(torch.empty(settings), broadcast, state)

    def as_grid(tensor: Tensor) -> Tensor:
        return tensor.reshape(worlds, len(units), settings, *tensor.shape[1 + (settings > 1) :])

    rows = torch.arange(worlds * len(units), device=device)
    indices = torch.from_numpy(np.concatenate([units] * worlds)).to(device)
    for_all = torch.vmap(for_unit, (0, 0, 0, 0, None, 0) if shared else 0)
    parts, state, _ = for_all(rows, indices, *_records(batch, units, size), broadcast, states or {})
    block = Block(units, layouts[0], map_parts(as_grid, parts), usage)
    return block, {name: as_grid(tensor) for name, tensor in state.items()}


def _records(batch: Batch, units: Indices, size: int) -> tuple[Tensor, Tensor]:
    """Copies of the units' features and labels in every world, [worlds × units, ...]."""
    rosters = [batch.roster(world) for world in range(batch.worlds)]
    first = rosters[0]
    rows = units if batch.per_record else (first.starts[units, None] + np.arange(size)).ravel()
    in_order = rows[-1] - rows[0] == len(rows) - 1
    index = slice(rows[0], rows[-1] + 1) if in_order else torch.from_numpy(rows).to(first.x.device)
    x, y = (
        torch.cat([roster.x[index] for roster in rosters]),
        torch.cat([roster.y[index] for roster in rosters]),
    )
    shape = (-1,) if batch.per_record else (-1, size)
    return x.view(*shape, x.shape[-1]), y.view(shape)

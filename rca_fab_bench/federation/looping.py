"""Running ordinary client code: one run and one unit at a time."""

from collections.abc import Iterator

from rca_fab_bench import randomness
from rca_fab_bench.federation.batch import Batch, Block, Indices, map_parts
from rca_fab_bench.federation.run import seed_global_generators
from rca_fab_bench.federation.views import Client, Record, Usage


def blocks(batch: Batch, units: Indices) -> Iterator[Block]:
    """Everything is copied on the way in and out, as by a network, so that changes in place stay private."""
    [run], roster = batch.runs, batch.roster()
    keys, owners = randomness.bits_at(batch.keys("client"), units), batch.state_owners(units)
    for position, unit in enumerate(units.tolist()):
        start, size = (unit, 1) if batch.per_record else (roster.starts[unit], roster.sizes[unit])
        rows = unit if batch.per_record else slice(start, start + size)
        usage = Usage()
        view = (Record if batch.per_record else Client)(
            roster.label_names,
            keys[position : position + 1],
            0,
            unit,
            roster.x[rows].clone(),
            roster.y[rows].clone(),
            roster.texts[start : start + size],
            run.states.setdefault(owners[position], {}) if owners else None,
            usage,
        )
        seed_global_generators(int(keys[position]))
        layout, parts = batch.invoke(view, [tensor.clone() for tensor in batch.call.tensors])
        parts = map_parts(lambda tensor: tensor.to(roster.x.device, copy=True)[None, None, None], parts)
        yield Block(units[position : position + 1], layout, parts, usage)

"""A site's side of a call. It works on its own copy of everything, and keeps only its state."""

from collections.abc import Iterable
from typing import Any

import torch

from rca_fab_bench import randomness
from rca_fab_bench.federation.parcels import Parcel, pack
from rca_fab_bench.federation.roster import Roster
from rca_fab_bench.federation.server import Call
from rca_fab_bench.federation.sparse_sgd import SparseClient
from rca_fab_bench.federation.views import Client, Holder, Record, Usage
from rca_fab_bench.runtimes.run import Run, seed_global_generators


def answer(
    run: Run, call: Call, roster: Roster, unit: int, rows: slice, state: dict[str, Any] | None, usage: Usage
) -> Any:
    """What the call's function returns for a client or a record, which holds the roster's `rows`."""
    facts, keys = roster.facts, randomness.bits_at(run.key("client"), unit)
    y, texts = torch.tensor(roster.y[rows], device=facts.device), roster.texts[rows]
    index = torch.tensor(unit) if getattr(call.function, "batched", False) else unit  # as in a batch
    view: Holder
    if call.per_record:
        x = facts.tensor(roster.x[rows].copy())
        row = x[0].coalesce() if x.is_sparse else x[0]
        view = Record(facts, keys, 0, unit, row, y[0], texts, None, usage)
    elif roster.nonzeros is None:
        view = Client(facts, keys, 0, index, facts.tensor(roster.x[rows].copy()), y, texts, state, usage)
    else:
        dense = roster.nonzeros is not roster.x
        view = SparseClient(roster.nonzeros, rows, dense, facts, keys, 0, index, None, y, texts, state, usage)
    seed_global_generators(int(keys[0]))
    return invoke(call, view)


def invoke(call: Call, view: Holder, contents: Iterable[Any] | None = None) -> Any:
    """Run a fresh copy of the call. Under vmap, `contents` stands in for its arrays."""
    (args, kwargs), function, *settings = call.parcel.unpack(contents, under_vmap=contents is not None)
    if call.kind == "pooled" and contents is None:
        function = call.function
    return function(view, *args, **kwargs, **dict(zip(call.settings, settings, strict=True)))


def message(run: Run, call: Call, output: Any) -> Parcel:
    """What crosses when a client function returns `output`."""
    return pack(output, (), run.code, replying=True, averaged=call.kind == "mean")

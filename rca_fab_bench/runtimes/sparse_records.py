"""Running a `@batched` record function on all of a sparse roster's records at once.

`torch.vmap` keeps the records apart, but takes no sparse tensor. So the function gets at its features only through
`record.dot` and `record.outer`, each of which is then one sparse product. Any other function goes to the plain loop.
"""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding_bag

from rca_fab_bench import randomness
from rca_fab_bench.federation import arrays
from rca_fab_bench.federation.blame import blaming
from rca_fab_bench.federation.parcels import Parcel
from rca_fab_bench.federation.server import Call
from rca_fab_bench.federation.views import Record
from rca_fab_bench.privacy.clipping import Outer, clipped_weights, weighted_sum
from rca_fab_bench.runtimes import loop, site
from rca_fab_bench.runtimes.averaging import numbers
from rca_fab_bench.runtimes.batched import BLOCK_ELEMENTS, without_global_generators
from rca_fab_bench.runtimes.inbox import Inbox
from rca_fab_bench.runtimes.run import Run

Places = NDArray[np.int64]


class _Record(Record):
    """One of the rows of `matrix`. The tensor `features`, which holds no numbers, stands for it in a message."""

    matrix: Any
    features: Tensor

    def dot(self, weights: Tensor) -> Tensor:
        x, table = self.matrix, weights.numpy().T
        if table.shape[:-1] != x.shape[1:] or not table.dtype == x.dtype == np.float32:
            return torch.from_numpy(x @ table)[self._row]
        # The same product, which for a few classes or more is several times as quick as SciPy's.
        columns, starts, values = map(torch.from_numpy, (x.indices, x.indptr[:-1], x.data))
        lines = torch.from_numpy(np.ascontiguousarray(table))
        return embedding_bag(columns, lines, starts, mode="sum", per_sample_weights=values)[self._row]

    def outer(self, left: Tensor) -> Outer:
        return Outer(left, self.features)


def takes(run: Run, call: Call) -> bool:
    return (
        run.batching
        and call.per_record
        and getattr(call.function, "batched", False)
        and arrays.is_sparse(run.roster_for(call).x)
        and run.roster.facts.device.type == "cpu"
    )


def serve(run: Run, call: Call) -> Any:
    """Carry out a call, and return what the server gets."""
    with blaming(call.function):
        inbox = Inbox(run, call)
        try:
            visit(inbox)
        except Exception:
            return loop.serve(run, call)
        return inbox.close()


def visit(inbox: Inbox) -> None:
    """Have all of the inbox's records answer its call. After an error, the inbox is of no use."""
    assert inbox.mean
    for places in _blocks(inbox):
        example, sums, clipped = _summed(inbox, places)
        inbox.count(example, len(places))
        inbox.mean.admit(int(inbox.units[places[0]]), example)
        inbox.mean.add_sums(places, sums, clipped)
    inbox.note_rows(example)


def _blocks(inbox: Inbox) -> Iterator[Places]:
    """Few, because each makes a whole sum of its own. A dense message of unknown size might be a large one."""
    places = np.arange(len(inbox.units))
    while len(places):
        dense = inbox.run.message_numbers.get(inbox.code)
        count = max(1, 4 * BLOCK_ELEMENTS // (dense or inbox.roster.facts.n_features))
        yield places[:count]
        places = places[count:]


def _summed(inbox: Inbox, places: Places) -> tuple[Parcel, list[Tensor], Any]:
    """The first record's message, the records' clipped and weighted sums, and which records were clipped."""
    roster, release, units = inbox.roster, inbox.call.release, inbox.units[places]
    assert release and inbox.mean
    whole = len(units) == len(roster.y) and (np.diff(units) == 1).all()
    matrix, norms = roster.x if whole else roster.x[units], torch.from_numpy(roster.norms[units, None])
    message, parts = _vmapped(inbox, units, matrix)
    outer = [isinstance(each, Outer) and each.right.is_meta for each in message.arrays]
    if release.gaussian.nonnegative and any(outer) and matrix.data.min(initial=0) < 0:
        raise ValueError("negative features are for the loop to drop")
    # The clip depends on a record's features only through their norm.
    kept, weights, clipped = clipped_weights(
        [
            Outer(part, norms) if is_outer else part
            for part, is_outer in zip(release.precise(numbers(parts)), outer, strict=True)
        ],
        torch.from_numpy(inbox.mean.weights[places]),
        torch.tensor(release.clip, dtype=torch.float64),
        release.gaussian.nonnegative,
    )
    sums = [
        torch.from_numpy(matrix.T @ (part[0] * weights[:, None]).to(part[0].dtype).numpy()).T.contiguous()
        if is_outer
        else weighted_sum([part], weights)[0]
        for part, is_outer in zip(kept, outer, strict=True)
    ]
    row = arrays.as_tensor(matrix[:1])[0].coalesce()
    first = [
        Outer(part[0], row) if is_outer else part[0] for part, is_outer in zip(parts, outer, strict=True)
    ]
    return replace(message, arrays=first, size=sum(map(arrays.size, first))), sums, clipped.numpy()


def _vmapped(inbox: Inbox, units: Places, matrix: Any) -> tuple[Parcel, list[Tensor]]:
    """The form of the records' messages, and each array of it [records, ...]: of an `Outer`, the left factor."""
    run, call, facts, messages = inbox.run, inbox.call, inbox.roster.facts, []
    features, keys = (
        torch.empty(facts.n_features, device="meta"),
        randomness.bits_at(run.key("client"), units),
    )
    view = functools.partial(_Record, facts, keys, texts=None, state=None, usage=inbox.usage)

    def for_record(row: Tensor, y: Tensor) -> list[Tensor]:
        record = view(row=row, index=row, x=features, y=y)
        record.matrix, record.features = matrix, features
        del record.x
        messages.append(site.message(run, call, site.invoke(call, record)))
        return [
            each.left if isinstance(each, Outer) and each.right is features else each
            for each in messages[0].arrays
        ]

    with without_global_generators():
        parts = torch.vmap(for_record)(torch.arange(len(units)), torch.from_numpy(inbox.roster.y[units]))
    if features._version or messages[0].digests or any(part.is_meta for part in parts):
        raise ValueError("changed features, frozen tensors and buffers are for the loop")
    return messages[0], parts

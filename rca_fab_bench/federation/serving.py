"""Turning the clients' messages into what the server gets, and entering each exchange in the ledger."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rca_fab_bench.errors import MethodError
from rca_fab_bench.federation import messages
from rca_fab_bench.federation.batch import Batch, Block
from rca_fab_bench.federation.blame import blaming
from rca_fab_bench.federation.ledger import Exchange
from rca_fab_bench.federation.traffic import Traffic
from rca_fab_bench.privacy.mechanism import Outer
from rca_fab_bench.privacy.release import NO_NOISE, Release


def serve(batch: Batch) -> list[Any]:
    """Carry out the batch's calls, and return what each run's server gets."""
    hint = " (under @batched, which allows only pure torch code)" if batch.call.batched else ""
    with blaming(batch.call.function, hint):
        return _means(batch) if batch.call.kind == "mean" else _singles(batch)


def _singles(batch: Batch) -> list[Any]:
    """Each client's own output."""
    traffic, runs, clients = Traffic(batch), batch.runs, len(batch.roster().sizes)
    outputs: list[list[Any]] = [[None] * clients for _ in runs]
    for block in traffic.blocks(np.arange(clients)):
        tensors: list[Any] = block.parts
        for tensor in tensors:
            _refuse_unusable(block, ~tensor.isfinite())
        for position, client in enumerate(block.units.tolist()):
            dealt = _by_run([tensor[:, position] for tensor in tensors], len(runs))
            for output, mine in zip(outputs, dealt, strict=True):
                output[client] = messages.unflatten(block.layout, iter(mine))
    exchange = traffic.exchange()
    for run in runs:
        first_pooling = exchange.kind == "pooled" and all(e.kind != "pooled" for e in run.ledger.exchanges)
        run.ledger.exchanges.append(
            replace(exchange, bytes=run.roster.text_bytes) if first_pooling else exchange
        )
    return outputs


def _means(batch: Batch) -> list[Any]:
    """The weighted mean, plain or private."""
    traffic, roster, calls = Traffic(batch), batch.roster(), batch.calls
    release = Release(
        [call.mechanism or NO_NOISE for call in calls],
        [call.clip for call in calls],
        batch.call.quantile_share,
        roster.sizes,
        batch.call.client_weights,
        batch.keys,
        batch.worlds,
        roster.x.device,
    )
    first = None
    for block in traffic.blocks(release.units):
        first = first or block
        _require_alike(first, block, same_types=not batch.call.mechanism)
        _refuse_unusable(block, release.add(block.parts, block.units))

    means = [
        # A private mean has one precision, so that it cannot show what type a client sent.
        messages.unflatten(block.layout, map(Tensor.float, tensors) if call.mechanism else iter(tensors))
        for call, tensors in zip(calls, _by_run(release.means(), len(calls)), strict=True)
    ]
    if batch.call.quantile_share:
        means = list(zip(means, release.unclipped_fractions(), strict=True))
    plain = traffic.exchange()
    cost = plain.bytes, plain.passes, plain.read_text
    for run, call, std, clipped in zip(
        batch.runs, calls, release.noise_stds, release.clipped_fractions(), strict=True
    ):
        run.ledger.exchanges.append(
            Exchange("mean", *cost, False, call.mechanism, call.clip, std, clipped)
            if call.mechanism
            else plain
        )
    return means


def _by_run(tensors: list[Tensor], runs: int) -> list[tuple[Tensor, ...]]:
    """Tensors [worlds, settings, ...] dealt out to the runs, as copies of their own."""
    if not tensors:
        return [()] * runs
    return list(zip(*(map(Tensor.clone, tensor.flatten(0, 1).unbind()) for tensor in tensors), strict=True))


def _refuse_unusable(block: Block, unusable: Tensor) -> None:
    """`unusable` is a mask [worlds, units, ...]."""
    if unusable.any():
        client = block.units[int(unusable.nonzero()[0, 1])]
        raise MethodError(
            f"client {client} returned NaN, infinity or an overflowing value; is a step too large?"
        )


def _require_alike(first: Block, block: Block, same_types: bool) -> None:
    if not block.parts:
        raise MethodError("the client function returned nothing to average")
    if block.layout != first.layout or (same_types and _types(block) != _types(first)):
        raise MethodError(f"a mean needs messages of one form, but {_form(first)} and {_form(block)}")


def _types(block: Block) -> list[torch.dtype]:
    return [part.left.dtype if isinstance(part, Outer) else part.dtype for part in block.parts]


def _form(block: Block) -> str:
    nodes = list(messages.nodes(block.layout))
    shapes = [list(detail) for kind, detail, *_ in nodes if kind in ("tensor", "array")]
    keys = [key for kind, detail, *_ in nodes if kind == "dict" for key in detail]
    return f"number {block.units[0]} returned {shapes} of {_types(block)}" + (
        f" under {keys}" if keys else ""
    )

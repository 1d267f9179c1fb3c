"""Turning the clients' messages into what the server gets, and entering each exchange in the ledger."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rca_fab_bench import randomness
from rca_fab_bench.errors import MethodError
from rca_fab_bench.federation import dispatch, messages
from rca_fab_bench.federation.blame import blaming
from rca_fab_bench.federation.dispatch import Batch, Block, Indices
from rca_fab_bench.federation.ledger import Exchange
from rca_fab_bench.federation.pooling import holds_records
from rca_fab_bench.privacy import mechanism


@dataclass(slots=True)
class _Traffic:
    """What the blocks of one call add up to. It is the same for every run of the batch."""

    batch: Batch
    uploads: list[int] = field(default_factory=list)
    shuffles: int = 0
    read_text: bool = False
    records_sent: bool = False

    def blocks(self, units: Indices) -> Iterator[Block]:
        call = self.batch.call
        for block in dispatch.blocks(self.batch, units):
            self.shuffles = max(self.shuffles, block.usage.shuffles)
            self.read_text |= block.usage.read_text
            if call.kind in ("mean", "gather"):
                size = messages.tensor_bytes(block.parts, 3) + messages.other_bytes(block.layout)
                self.uploads += [size] * len(block.units)
                self.records_sent |= not self.batch.per_record and holds_records(self.batch, block)
            yield block

    def exchange(self) -> Exchange:
        batch, call = self.batch, self.batch.call
        passes = max(1, self.shuffles) * batch.sample_rate
        if call.kind == "pooled":
            return Exchange("pooled", 0, passes, self.read_text, records_sent=True)
        download = messages.tensor_bytes(call.tensors) + messages.other_bytes(call.layout)
        download += messages.captured_bytes(call.function)
        upload = sum(self.uploads) / max(1, len(self.uploads))
        if call.quantile_share:
            upload += 2 * messages.NUMBER_BYTES  # the clip goes down and the count comes up
        # Each fab sends one sum over its records. Sampled clients count at their expected number.
        senders = len(batch.roster().sizes) * (1 if batch.per_record else batch.sample_rate)
        return Exchange(call.kind, senders * (download + upload), passes, self.read_text, self.records_sent)


def serve(batch: Batch) -> list[Any]:
    """Carry out the batch's calls. Returns each run's release, world by world."""
    hint = " (under @batched; without the decorator any code runs)" if batch.call.batched else ""
    with blaming(batch.call.function, hint):
        return _means(batch) if batch.call.kind == "mean" else _singles(batch)


def _singles(batch: Batch) -> list[Any]:
    """Each client's own output."""
    traffic, clients = _Traffic(batch), len(batch.roster().sizes)
    runs = [run for world in batch.runs for run in world]
    outputs: list[list[Any]] = [[None] * clients for _ in runs]
    for block in traffic.blocks(np.arange(clients)):
        tensors: list[Any] = block.parts
        for tensor in tensors:
            _require_finite(block, tensor.reshape(*tensor.shape[:3], -1).isfinite().all(-1))
        for position, client in enumerate(block.units.tolist()):
            for output, mine in zip(
                outputs, _by_run([t[:, position] for t in tensors], len(runs)), strict=True
            ):
                output[client] = messages.unflatten(block.layout, iter(mine))
    exchange = traffic.exchange()
    for run in runs:
        first_pooling = exchange.kind == "pooled" and all(e.kind != "pooled" for e in run.ledger.exchanges)
        run.ledger.exchanges.append(
            replace(exchange, bytes=run.roster.text_bytes) if first_pooling else exchange
        )
    return outputs


def _means(batch: Batch) -> list[Any]:
    """The weighted mean. A plain one is a private one with an infinite clip and no noise."""
    traffic, roster, first = _Traffic(batch), batch.roster(), batch.call
    calls = [call for world in batch.calls for call in world]
    unit, device = "record" if batch.per_record else "client", roster.x.device
    public_weights = mechanism.unit_weights(roster.sizes, first.client_weights, unit, batch.sample_rate)  # type: ignore[arg-type]
    weights = np.repeat(public_weights, roster.sizes) if batch.per_record else public_weights
    units = np.arange(len(weights))
    if batch.sample_rate < 1:
        chosen = randomness.uniform(batch.keys("sample")[0], len(weights)) < batch.sample_rate
        weights = weights * chosen
        # An empty sample must look like any other, so one unit runs, with weight 0, to give the shape.
        units = units[chosen] if chosen.any() else units[:1]

    def grid(values: list[float]) -> Tensor:
        return torch.tensor(values, dtype=torch.float64, device=device).view(len(batch.runs), -1)

    clips = grid([call.clip for call in calls])[:, None]
    nonnegative = first.mechanism is not None and first.mechanism.nonnegative
    sums: list[Tensor] = []
    clipped, unclipped_weight = torch.zeros_like(clips[:, 0]), torch.zeros_like(clips[:, 0])
    for block in traffic.blocks(units):
        if not sums:
            model = block
        _require_alike(batch, model, block)
        block_weights = torch.from_numpy(weights[block.units]).to(device)[:, None]
        terms, norms = mechanism.clipped_sum(block.parts, clips, block_weights, nonnegative)
        _require_finite(block, norms.isfinite() | clips.isfinite())
        sums = [total + term for total, term in zip(sums, terms, strict=True)] if sums else terms
        clipped += (norms > clips).sum(1)
        if first.quantile_share:
            # Centred, the bit is a contribution of norm 1/2 and sampling can treat it like any other.
            unclipped_weight += (((norms <= clips).double() - 0.5) * block_weights).sum(1)

    share = first.quantile_share
    stds = [
        mechanism.noise_std(call.mechanism, call.clip, public_weights) / math.sqrt(1 - share)
        if call.mechanism
        else 0.0
        for call in calls
    ]
    if any(stds):
        sums = mechanism.add_noise(sums, grid(stds), batch.keys("noise"))
    shared, releases = traffic.exchange(), []
    runs = [run for world in batch.runs for run in world]
    if share:
        count_stds = [
            mechanism.noise_std(replace(call.mechanism, nonnegative=False), 0.5, public_weights)
            / math.sqrt(share)
            for call in calls
            if call.mechanism
        ]
        fractions = mechanism.add_noise([unclipped_weight + 0.5], grid(count_stds), batch.keys("quantile"))[0]
    counts = clipped.flatten().tolist()
    for position, (run, call, tensors) in enumerate(zip(runs, calls, _by_run(sums, len(runs)), strict=True)):
        exchange = shared
        if call.mechanism:
            # One precision for all, so that the release cannot show what type a client sent.
            tensors = tuple([tensor.float() for tensor in tensors])
            exchange = Exchange(
                "mean", shared.bytes, shared.passes, shared.read_text, False,
                call.mechanism, call.clip, stds[position], counts[position] / len(units),
            )  # fmt: skip
        run.ledger.exchanges.append(exchange)
        mean = messages.unflatten(model.layout, iter(tensors))
        releases.append((mean, float(fractions.flatten()[position])) if share else mean)
    return releases


def _by_run(tensors: list[Tensor], runs: int) -> list[tuple[Tensor, ...]]:
    """Tensors [worlds, settings, ...] dealt out to the runs, as copies of their own."""
    if not tensors:
        return [()] * runs
    return list(zip(*(map(Tensor.clone, tensor.flatten(0, 1)) for tensor in tensors), strict=True))


def _require_finite(block: Block, finite: Tensor) -> None:
    if not finite.all():
        client = block.units[int((~finite).nonzero()[0, 1])]
        raise MethodError(
            f"client {client} returned NaN, infinity or an overflowing value; is a step too large?"
        )


def _require_alike(batch: Batch, model: Block, block: Block) -> None:
    if not block.parts:
        raise MethodError("the client function returned nothing to average")
    if block is model:
        return
    forms = [(b.layout, [] if batch.call.mechanism else _dtypes(b)) for b in (model, block)]
    if forms[0] != forms[1]:
        first, second = (
            f"{[tuple(node[1]) for node in messages.nodes(b.layout) if node[0] in ('tensor', 'array')]} of {_dtypes(b)}"
            for b in (model, block)
        )
        raise MethodError(
            f"a mean needs messages of one form, but number {model.units[0]} returned {first} "
            f"and number {block.units[0]} returned {second}"
        )


def _dtypes(block: Block) -> list[torch.dtype]:
    return [part.left.dtype if isinstance(part, mechanism.Outer) else part.dtype for part in block.parts]

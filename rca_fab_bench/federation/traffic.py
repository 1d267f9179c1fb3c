"""Watching a call's messages go by, for the ledger."""

from collections.abc import Iterator
from dataclasses import dataclass

from rca_fab_bench.federation import looping, messages, vmapping
from rca_fab_bench.federation.batch import Batch, Block, Indices
from rca_fab_bench.federation.captured import captured_bytes
from rca_fab_bench.federation.ledger import Exchange
from rca_fab_bench.federation.pooling import holds_records


@dataclass(slots=True)
class Traffic:
    """What the blocks of one call add up to. It is the same for every run of the batch."""

    batch: Batch
    uploads: int = 0
    upload_bytes: int = 0
    shuffles: int = 0
    read_text: bool = False
    records_sent: bool = False

    def blocks(self, units: Indices) -> Iterator[Block]:
        """Run the batch's function on `units`: clients, or records if the release is per record."""
        batch, call = self.batch, self.batch.call
        for block in (vmapping if call.batched else looping).blocks(batch, units):
            self.shuffles = max(self.shuffles, block.usage.shuffles)
            self.read_text |= block.usage.read_text
            if call.kind in ("mean", "gather"):
                size = messages.tensor_bytes(block.parts, 3) + messages.other_bytes(block.layout)
                self.uploads += len(block.units)
                self.upload_bytes += size * len(block.units)
                self.records_sent |= not batch.per_record and holds_records(batch, block)
            yield block

    def exchange(self) -> Exchange:
        batch, call = self.batch, self.batch.call
        passes = max(1, self.shuffles) * batch.sample_rate
        if call.kind == "pooled":
            return Exchange("pooled", 0, passes, self.read_text, records_sent=True)
        download = messages.tensor_bytes(call.tensors) + messages.other_bytes(call.layout)
        download += captured_bytes(call.function)
        upload = self.upload_bytes / max(1, self.uploads)
        if call.quantile_share:
            upload += 2 * messages.NUMBER_BYTES  # the clip goes down and the count comes up
        # Each fab sends one sum over its records. Sampled clients count at their expected number.
        senders = len(batch.roster().sizes) * (1 if batch.per_record else batch.sample_rate)
        return Exchange(call.kind, senders * (download + upload), passes, self.read_text, self.records_sent)

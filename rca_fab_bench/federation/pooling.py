"""Noticing records that were sent as a message, which pools them as surely as `Federation.pooled` does."""

from rca_fab_bench.federation.batch import Batch, Block
from rca_fab_bench.federation.messages import Layout, nodes

# In a smaller client, an axis of the client's size is more likely a coincidence.
FEWEST_RECORDS = 17
# Enough of a client's texts to look for, spread over its records, to notice a bulk upload cheaply.
TEXTS_SOUGHT = 256


def holds_records(batch: Batch, block: Block) -> bool:
    """Whether the clients' messages have a row for each record, or quote a record's text."""
    roster, client = batch.roster(), int(block.units[0])
    size = roster.sizes[client]
    if size >= FEWEST_RECORDS and size in _lengths(block.layout):
        width = roster.x.shape[1]
        triangle = width * (width + 1) // 2  # of a Gram matrix
        explained = {width, triangle, len(roster.label_names), *_lengths(batch.call.layout)}
        if size not in explained:
            return True
    blobs = [
        detail if kind == "pickle" else str(detail).encode() if kind == "dict" else str(detail[1]).encode()
        for kind, detail, *_ in nodes(block.layout)
        if kind in ("pickle", "dict", "constant")
    ]
    sent, start = b"\0".join(blobs), roster.starts[client]
    return bool(sent) and any(
        text.encode() in sent for text in roster.texts[start : start + size : 1 + size // TEXTS_SOUGHT]
    )


def _lengths(layout: Layout) -> set[int]:
    lengths: set[int] = set()
    for kind, detail, *children in nodes(layout):
        lengths.update(detail if kind in ("tensor", "array") else [len(children)])
    return lengths

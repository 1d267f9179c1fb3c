"""Noticing records that were sent as a message, which pools them as surely as `Federation.pooled` does."""

from rca_fab_bench.federation.batch import Batch, Block
from rca_fab_bench.federation.messages import Layout, nodes

# In a smaller client, an axis of the client's size is more likely a coincidence.
FEWEST_RECORDS = 17
# Enough of a client's texts to look for, spread over its records, to notice a bulk upload cheaply.
TEXTS_SOUGHT = 256
# A shorter text, such as "n/a", could be in a message by chance.
FEWEST_TEXT_BYTES = 16


def holds_records(batch: Batch, block: Block) -> bool:
    """Whether the clients' messages have a row for each record, or quote a record's text."""
    roster, client = batch.roster(), int(block.units[0])
    size = roster.sizes[client]
    if size >= FEWEST_RECORDS and size in _lengths(block.layout, vectors=False):
        width = roster.x.shape[1]
        triangle = width * (width + 1) // 2  # of a Gram matrix
        explained = {width, triangle, len(roster.label_names), *_lengths(batch.call.layout, vectors=True)}
        if size not in explained and all(value != size for *_, value in batch.call.settings):
            return True
    blobs = [
        detail if kind == "pickle" else str(detail).encode() if kind == "dict" else str(detail[1]).encode()
        for kind, detail, *_ in nodes(block.layout)
        if kind in ("pickle", "dict", "constant")
    ]
    sent, start = b"\0".join(blobs), roster.starts[client]
    texts = map(str.encode, roster.texts[start : start + size : 1 + size // TEXTS_SOUGHT]) if sent else ()
    return any(len(text) >= FEWEST_TEXT_BYTES and text in sent for text in texts)


def _lengths(layout: Layout, vectors: bool) -> set[int]:
    """The sizes of all axes and containers. A vector holds no rows: its length may be the k of a top-k update."""
    lengths: set[int] = set()
    for kind, detail, *children in nodes(layout):
        if kind not in ("tensor", "array"):
            lengths.add(len(children))
        elif vectors or len(detail) > 1:
            lengths.update(detail)
    return lengths

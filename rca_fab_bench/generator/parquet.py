"""Splits as Arrow tables and Parquet files. Reading imports neither pandas nor `datasets`."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rca_fab_bench.generator.sources import LABELS
from rca_fab_bench.generator.splits import TEST_BANKS, Split

PUBLISHED_FOLDER = Path(__file__).parents[1]
MANIFEST = "data/manifest.json"

_STRING = {"_type": "Value", "dtype": "string"}
_CLASS_LABEL = {"_type": "ClassLabel", "names": list(LABELS)}
_FEATURES: dict[str, object] = {
    "id": _STRING,
    "text": _STRING,
    "label": _CLASS_LABEL,
    "clean_label": _CLASS_LABEL,
    "client_id": {"_type": "Value", "dtype": "int64"},
    "frame_id": _STRING,
}
# `datasets` restores ClassLabel from this metadata, even from a lone file.
SCHEMA = pa.schema(
    [(name, pa.string() if feature is _STRING else pa.int64()) for name, feature in _FEATURES.items()],
    metadata={"huggingface": json.dumps({"info": {"features": _FEATURES}})},
)


def split_path(config: str, split: str) -> str:
    """Where a split lies in a dataset folder. All configs share the test files."""
    return f"data/{split}.parquet" if split in TEST_BANKS else f"data/{config}/{split}.parquet"


def to_table(split: Split) -> pa.Table:
    """The split as an Arrow table."""
    return pa.table({name: getattr(split, name) for name in SCHEMA.names}, schema=SCHEMA)


def to_parquet(split: Split) -> bytes:
    """The bytes of the split's Parquet file. Unlike the records, they depend on pyarrow's version."""
    sink = pa.BufferOutputStream()
    pq.write_table(to_table(split), sink, compression="zstd", row_group_size=100_000)
    return bytes(sink.getvalue())


def read_parquet(path: Path) -> Split:
    """The split in a Parquet file."""
    with pq.ParquetFile(path) as file:
        columns = file.read(use_threads=False).to_pydict()
    for field in SCHEMA:
        if field.type == pa.int64():
            columns[field.name] = np.array(columns[field.name], np.int64)
    return Split(**columns)

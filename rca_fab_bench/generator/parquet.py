"""Splits as Arrow tables and Parquet files. Reading imports neither pandas nor `datasets`."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rca_fab_bench.generator.sources import LABELS
from rca_fab_bench.generator.splits import TEST_BANKS, Split

PUBLISHED_FOLDER = Path(__file__).parents[1]
MANIFEST = "data/manifest.json"

_STRING = {"_type": "Value", "dtype": "string"}
_NUMBER = {"_type": "Value", "dtype": "int64"}


def split_path(config: str, split: str) -> str:
    """Where a split lies in a dataset folder. All configs share the test files."""
    return f"data/{split}.parquet" if split in TEST_BANKS else f"data/{config}/{split}.parquet"


def schema(split: Any, label_names: Sequence[str]) -> pa.Schema:
    """The schema of a split: a dataclass whose columns are lists of strings or arrays of integers."""
    labels = {"_type": "ClassLabel", "names": list(label_names)}
    features = {
        name: _STRING if isinstance(getattr(split, name), list) else labels if "label" in name else _NUMBER
        for name in (field.name for field in dataclasses.fields(split))
    }
    # `datasets` restores ClassLabel from this metadata, even from a lone file.
    return pa.schema(
        [(name, pa.string() if feature is _STRING else pa.int64()) for name, feature in features.items()],
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )


def to_table(split: Any, label_names: Sequence[str] = LABELS) -> pa.Table:
    """The split as an Arrow table."""
    columns = schema(split, label_names)
    return pa.table({name: getattr(split, name) for name in columns.names}, schema=columns)


def to_parquet(split: Any) -> bytes:
    """The bytes of the split's Parquet file. Unlike the records, they depend on pyarrow's version."""
    sink = pa.BufferOutputStream()
    pq.write_table(to_table(split), sink, compression="zstd", row_group_size=100_000)
    return bytes(sink.getvalue())


def read_columns(path: Path) -> dict[str, Any]:
    """The columns of a Parquet file, as lists."""
    with pq.ParquetFile(path) as file:
        return file.read(use_threads=False).to_pydict()


def read_parquet(path: Path) -> Split:
    """The split of the paper's records in a Parquet file."""
    columns = read_columns(path)
    for name in ("label", "clean_label", "client_id"):
        columns[name] = np.array(columns[name], np.int64)
    return Split(**columns)

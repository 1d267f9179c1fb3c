"""The dataset card. `templates/card.md` is the one source of every README and of DATASET_CARD.md."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from rca_fab_bench.generator.configs import DEFAULT_CONFIG, VERSION
from rca_fab_bench.generator.sources import LABELS, read_source
from rca_fab_bench.generator.splits import Split

LISTED_CLIENTS = 60
_SIZE_CATEGORIES = {10**4: "1K<n<10K", 10**5: "10K<n<100K", 10**6: "100K<n<1M", 10**7: "1M<n<10M"}


def render_card(entries: Mapping[str, Mapping[str, Any]], records: Mapping[str, Mapping[str, Split]]) -> str:
    """The card of a folder, from each config's manifest entry and its splits."""
    default = DEFAULT_CONFIG if DEFAULT_CONFIG in entries else next(iter(entries))
    size = sum(len(split.id) for split in records[default].values())
    template = jinja2.Template(
        (Path(__file__).parent / "templates" / "card.md").read_text(encoding="utf-8"),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    return template.render(
        version=VERSION,
        configs=entries,
        default=default,
        size_category=next(name for limit, name in _SIZE_CATEGORIES.items() if size < limit),
        classes=read_source("classes"),
        class_counts={config: _class_counts(splits["train"]) for config, splits in records.items()},
        example=records[default]["train"],
    )


def _class_counts(split: Split) -> list[list[int]]:
    """How often each label is observed at the first clients: [clients, classes]."""
    counts = np.zeros((split.client_id.max() + 1, len(LABELS)), np.int64)
    np.add.at(counts, (split.client_id, split.label), 1)
    return counts[:LISTED_CLIENTS].tolist()

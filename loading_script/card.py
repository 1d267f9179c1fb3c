"""The dataset card. `templates/` is the one source of every README and of DATASET_CARD.md."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from rca_fab_bench.generator.configs import DEFAULT_CONFIG, VERSION
from rca_fab_bench.generator.sources import LABELS, read_source
from rca_fab_bench.generator.splits import Split
from rca_fab_bench.tasks.freeform import FREEFORM
from rca_fab_bench.tasks.real import RECIPES

LISTED_CLIENTS = 60
_COPY = "[{repository}](https://github.com/{repository}/tree/{commit}/{folder})"
_SIZE_CATEGORIES = {10**4: "1K<n<10K", 10**5: "10K<n<100K", 10**6: "100K<n<1M", 10**7: "1M<n<10M"}


def render_card(entries: Mapping[str, Mapping[str, Any]], records: Mapping[str, Mapping[str, Any]]) -> str:
    """The card of a folder, from each config's manifest entry and its splits."""
    default = DEFAULT_CONFIG if DEFAULT_CONFIG in entries else next(iter(entries))
    size = sum(len(split.id) for split in records[default].values())
    drawn = {config: entry for config, entry in entries.items() if config != FREEFORM.name}
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    return templates.get_template("card.md").render(
        version=VERSION,
        entries=entries,
        configs=drawn,
        freeform=entries.get(FREEFORM.name),
        freeform_sizes=_site_sizes(list(records.get(FREEFORM.name, {}).values())),
        recipes=RECIPES,
        copies={name: _COPY.format(**recipe["source"]) for name, recipe in RECIPES.items()},
        default=default,
        size_category=next(name for limit, name in _SIZE_CATEGORIES.items() if size < limit),
        classes=read_source("classes"),
        class_counts={config: _class_counts(records[config]["train"]) for config in drawn},
        example=records[default]["train"],
    )


def _site_sizes(splits: list[Any]) -> dict[str, list[int]]:
    """How many records each site has in each split."""
    sites = dict.fromkeys(site for split in splits for site in split.site)
    return {site: [split.site.count(site) for split in splits] for site in sites}


def _class_counts(split: Split) -> list[list[int]]:
    """How often each label is observed at the first clients: [clients, classes]."""
    counts = np.zeros((split.client_id.max() + 1, len(LABELS)), np.int64)
    np.add.at(counts, (split.client_id, split.label), 1)
    return counts[:LISTED_CLIENTS].tolist()

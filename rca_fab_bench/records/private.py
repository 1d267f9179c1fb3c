"""A user's records for private training: what is done to one never depends on another."""

from collections.abc import Sequence

import numpy as np

from rca_fab_bench.errors import BenchError
from rca_fab_bench.records import own
from rca_fab_bench.records.cells import as_text
from rca_fab_bench.records.labelled import label_indices, label_key
from rca_fab_bench.records.table import read_wanted
from rca_fab_bench.records.writing import folded, name_key


def read_private_records(
    source: object,
    labels: Sequence[str],
    text: str | Sequence[str] | None = None,
    label: str | None = None,
    site: str | None = None,
    *,
    encoding: str | None = None,
) -> own.Records:
    """One record for each row, site by site and otherwise in the table's order. Each is a group of its own.

    The label set is `labels`, in their order. A row with another label, or without a text or site, is refused.
    A site's name is its cell's `name_key`. Which sites there are, and their sizes, come from the records.
    """
    names = label_set(labels)
    wanted = own.wanted_columns(text, label, site, None, encoding, one_site=True)
    table = read_wanted(source, wanted)
    if not len(table):
        raise BenchError(f"{table.source} has a header but no records.")
    own.check_records(table.source, len(table))
    texts = list(map(folded, table["text"]))
    keys = list(map(name_key, table["site"])) if "site" in table else [own.ONE_SITE] * len(table)
    for role, cells in ("text", texts), ("site", keys):
        if "" in cells:
            raise BenchError(
                f"{table.where(cells.index(''))}: the {role} is missing. Fill it in or drop the row."
            )
    indices = label_indices(table["label"], names, table, by_index=False)
    site_names, sites = own.numbered(keys)
    order = np.argsort(sites, kind="stable")
    return own.Records(
        texts=[texts[row] for row in order.tolist()],
        labels=indices[order],
        sites=sites[order],
        groups=np.arange(len(table)),
        days=None,
        label_names=names,
        site_names=tuple(site_names),
        columns=dict(table.names),
        rows=len(table),
        skipped=dict.fromkeys(table.names, 0),
        emptied={"label": [], "site": []},
    )


def label_set(labels: Sequence[str]) -> tuple[str, ...]:
    names = () if isinstance(labels, str) else tuple(map(as_text, labels))
    if not 2 <= len(names) <= own.MOST_TRAINED_LABELS:
        raise BenchError(f"Give a list of 2 to {own.MOST_TRAINED_LABELS} labels, as in --labels A,B,C.")
    keys = list(map(label_key, names))
    for name, key in zip(names, keys, strict=True):
        if not key or keys.count(key) > 1:
            raise BenchError(f"The labels must have different names, but {name!r} is empty or given twice.")
    return names

"""What a comparison says about its records, before any training."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import regex

from rca_fab_bench.harness.comparison.findings import Data
from rca_fab_bench.records.own import Indices, Records
from rca_fab_bench.records.writing import bare, folded

_LEGAL_FORMS = regex.compile(
    r"(?:[\W_]+(?:inc|incorporated|corp|corporation|co|company|ltd|limited|llc|llp|l\.?p|plc|pty|pte|gmbh|kg|ag|ab"
    r"|oy|s\.?a|sas|srl|spa|b\.?v|n\.?v|k\.?k|holdings?|group|주)|\W*(?:株式会社|股份|有限|公司|주식회사))+\W*$"
)


def describe(records: Records, groups: Indices) -> Data:
    """`groups` keep records on one side of a split, and may join several of the records' own."""

    def texts_with_several(values: Indices) -> int:
        size = values.max() + 1
        return int((np.bincount(np.unique(records.groups * size + values) // size) > 1).sum())

    counts = np.bincount(records.labels, minlength=len(records.label_names)).tolist()
    return Data(
        columns=records.columns,
        rows=records.rows,
        records=len(records),
        repeats=records.rows - len(records) - sum(records.skipped.values()),
        skipped=records.skipped,
        # A task's groups are not equal texts, and it comes from no columns.
        texts_at_several_sites=texts_with_several(records.sites) if records.columns else 0,
        texts_with_several_labels=texts_with_several(records.labels) if records.columns else 0,
        near_copies=len(np.unique(records.groups)) - len(np.unique(groups)),
        labels=dict(zip(records.label_names, counts, strict=True)),
        labels_without_records=records.emptied["label"],
        sites_without_records=records.emptied["site"],
        similar_sites=similar_names(records.site_names),
    )


def similar_names(names: Sequence[str]) -> list[list[str]]:
    """Sets of names that are one but for a legal form at the end, such as "Inc"."""
    alike = defaultdict(list)
    for name in names:
        alike[bare(_LEGAL_FORMS.sub("", folded(name))) or name].append(name)
    return [
        each
        for each in alike.values()
        if any(_LEGAL_FORMS.search(folded(name)) for name in each) and each[1:]
    ]

"""A user's own records, in a form that does not depend on row order, letter case or file format."""

import functools
import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from rca_fab_bench.errors import BenchError
from rca_fab_bench.records.dates import read_days
from rca_fab_bench.records.labelled import LABEL_COLUMNS, TEXT_COLUMNS
from rca_fab_bench.records.table import Table, read_table
from rca_fab_bench.records.writing import bare, folded, letters, name_key, words

Indices = NDArray[np.int64]

OBVIOUS_COLUMNS = {
    "text": (*TEXT_COLUMNS, "report text", "problem description", "reason for recall"),
    "label": LABEL_COLUMNS,
    "site": (
        "site",
        "fab",
        "plant",
        "factory",
        "facility",
        "location",
        "firm",
        "company",
        "client",
        "client id",
    ),
}
FEWEST_TEXTS = 10
MOST_RECORDS = 500_000  # Training takes about 24 kB of memory for each.
MOST_NAMES = 1000
# Labels and sites are printed in the report, so a column of prose must never pass for them.
LONGEST_NAME = 120
MOST_WORDS = 8


@dataclass(frozen=True, eq=False)
class Records:
    """Distinct (site, text, label) triples, in that order. Texts are case-folded, with single spaces.

    Records share a group if their texts differ in spacing and punctuation at most. `days` holds the ordinal
    of each record's earliest date. `skipped` counts the rows left out by the first cell that they lack, and
    `emptied` names the sites and labels that had no other rows.
    """

    texts: list[str] = field(repr=False)
    labels: Indices
    sites: Indices
    groups: Indices
    days: Indices | None
    label_names: tuple[str, ...]
    site_names: tuple[str, ...]
    columns: dict[str, str]
    rows: int
    skipped: dict[str, int]
    emptied: dict[str, list[str]]

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def site_rows(self) -> list[slice]:
        """Where each site's records are."""
        edges = np.searchsorted(self.sites, np.arange(len(self.site_names) + 1))
        return [slice(*pair) for pair in itertools.pairwise(edges.tolist())]


def read_records(
    source: object,
    text: str | None = None,
    label: str | None = None,
    site: str | None = None,
    date: str | None = None,
    date_format: str | None = None,
) -> Records:
    """The records of anything that `read_table` reads. A column that is not named must have an obvious name."""
    given = {"text": text, "label": label, "site": site, "date": date}
    named = {role: str(name) for role, name in given.items() if name is not None}
    table = read_table(source, OBVIOUS_COLUMNS | named)
    if len(set(table.names.values())) < len(table.names):
        roles = ", ".join(f"{role} is {name!r}" for role, name in table.names.items())
        raise BenchError(f"{table.source}: each role needs a column of its own, but {roles}.")
    keyers = {"text": folded, "label": name_key, "site": name_key, "date": folded}
    keys = {role: list(map(functools.cache(keyers[role]), table[role])) for role in given if role in table}
    bare_texts = list(map(bare, keys["text"]))
    skipped = dict.fromkeys(keys, 0)
    kept = []
    for row, cells in enumerate(zip(*keys.values(), strict=True)):
        if "" in cells:
            skipped[list(keys)[cells.index("")]] += 1
        else:
            kept.append(row)

    texts, text_ids = _numbered([keys["text"][row] for row in kept])
    distinct, groups = _numbered([bare_texts[row] for row in kept])
    if len(distinct) < FEWEST_TEXTS:
        lacking = "".join(f"; {count:,} lack a {role}" for role, count in skipped.items() if count)
        raise BenchError(
            f"{table.source}: a comparison needs at least {FEWEST_TEXTS} different texts, and the column "
            f"{table.names['text']!r} has {len(distinct)} in complete rows (of {len(table):,} rows{lacking})."
        )
    label_names, labels, no_labels = _categories(table, "label", keys["label"], bare_texts, kept)
    site_names, sites, no_sites = _categories(table, "site", keys["site"], bare_texts, kept)
    triples = (sites * len(texts) + text_ids) * len(label_names) + labels
    _, firsts, record_of_row = np.unique(triples, return_index=True, return_inverse=True)
    if len(firsts) > MOST_RECORDS:
        raise BenchError(
            f"{table.source} has {len(firsts):,} different records, and a comparison takes at most "
            f"{MOST_RECORDS:,}. Give it a random sample."
        )
    days = None
    if date is not None:
        dates = [table["date"][row] for row in kept]
        of_rows = np.array(
            read_days(dates, lambda i: f"{table.where(kept[i])}, {table.names['date']!r}", date_format)
        )
        days = of_rows[firsts]
        np.minimum.at(days, record_of_row, of_rows)
    return Records(
        texts=[texts[index] for index in text_ids[firsts].tolist()],
        labels=labels[firsts],
        sites=sites[firsts],
        groups=groups[firsts],
        days=days,
        label_names=label_names,
        site_names=site_names,
        columns={role: table.names[role] for role in keys},
        rows=len(table),
        skipped=skipped,
        emptied={"label": no_labels, "site": no_sites},
    )


def _numbered(keys: Sequence[str]) -> tuple[list[str], Indices]:
    """The distinct keys in sorted order, and each key's place among them."""
    place = {key: index for index, key in enumerate(sorted(set(keys)))}
    return list(place), np.fromiter(map(place.__getitem__, keys), np.int64, len(keys))


def _categories(
    table: Table, role: str, cells: list[str], texts: list[str], kept: list[int]
) -> tuple[tuple[str, ...], Indices, list[str]]:
    """Names in their commonest spelling, the index of each kept row's, and the names that no kept row has."""
    column, different = f"the {role} column {table.names[role]!r}", len({texts[row] for row in kept})
    spellings = Counter(zip(cells, table[role], strict=True))
    names = {key: cell for key, cell in sorted(spellings, key=lambda pair: (spellings[pair], pair)) if key}
    used, indices = _numbered([cells[row] for row in kept])
    copied = sum(bare(cells[row]) == texts[row] for row in kept) > len(kept) / 2
    many = len(used) > max(different / 2, FEWEST_TEXTS - 1)
    if many or copied or sum(words(names[key]) for key in used) > MOST_WORDS * len(used):
        raise BenchError(
            f"{table.source}: {column} holds free text or identifiers, not categories ({len(used):,} different "
            f"values for {different:,} different texts). Name another with --{role}, or shorten and group its values."
        )
    sentences, all_texts = {key for key in names if words(names[key]) > MOST_WORDS}, set(texts)
    for key in used:
        if key in sentences and bare(key) in all_texts:
            problem = "holds a record's text here"
        elif letters(names[key]) > LONGEST_NAME:
            problem = (
                f"is too long here: the limit is {LONGEST_NAME} letters, or a quarter as many ideographs"
            )
        else:
            continue
        raise BenchError(
            f"{table.where(cells.index(key))}: {column} {problem}. It would be printed in the report: "
            "replace it with a short name."
        )
    if len(used) > MOST_NAMES:
        raise BenchError(
            f"{table.source}: {column} has {len(used):,} different values, and the limit is {MOST_NAMES:,}. "
            f"Group them, or name another column with --{role}."
        )
    if len(used) < 2:
        need = "nothing to tell apart" if role == "label" else "no one to federate with"
        raise BenchError(
            f"{table.source}: {column} has one value in all complete rows, so there is {need}. "
            f"Add records of a second {role}, or name another column with --{role}."
        )
    # An incomplete row may be a stray piece of a text, so only what looks like the other names is quoted.
    most = min(max(words(names[key]) for key in used), MOST_WORDS)
    unused = sorted(names.keys() - set(used))
    names |= {
        key: "(a long name)"
        for key in unused
        if words(names[key]) > most or letters(names[key]) > LONGEST_NAME
    }
    names |= _stand_ins(texts, cells, used, sentences)
    return tuple(names[key] for key in used), indices, [names[key] for key in unused]


def _stand_ins(texts: list[str], cells: list[str], used: list[str], sentences: set[str]) -> dict[str, str]:
    """Other names for one-off values that are really texts: long, pasted into the wrong cell, or swapped with it."""
    pairs = set(zip(cells, texts, strict=True))
    counts = Counter(cell for cell, _ in pairs)
    all_texts, names = set(texts) - {""}, set(map(bare, used)) - {""}
    strays = sorted(
        cell
        for cell, text in pairs
        if cell and counts[cell] == 1 and (cell in sentences or bare(cell) in all_texts or text in names)
    )
    return {cell: f"(stray text {number})" for number, cell in enumerate(strays, 1)}

"""A user's own records, in a form that does not depend on row order, letter case or file format."""

import functools
import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from rca_fab_bench.errors import BenchError
from rca_fab_bench.records.cells import Table
from rca_fab_bench.records.columns import LABEL_COLUMNS, Names, Wanted, text_names
from rca_fab_bench.records.dates import read_days
from rca_fab_bench.records.table import read_wanted
from rca_fab_bench.records.writing import bare, folded, letters, name_key, words

Indices = NDArray[np.int64]

SITE_COLUMNS = (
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
)
ONE_SITE = "all"  # the site of a table that has no column for it
FEWEST_TEXTS = 10
MOST_RECORDS = 500_000  # Training takes about 24 kB of memory for each.
MOST_LABELS = 1000
MOST_TRAINED_LABELS = 100
# Labels and sites are printed in the report, so a column of prose must never pass for them.
LONGEST_NAME = 120
MOST_WORDS = 8


@dataclass(frozen=True, eq=False)
class Records:
    """Distinct (site, text, label) triples, in that order, unless read for private training.

    Texts are case-folded, with single spaces.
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


def wanted_columns(
    text: object, label: object, site: object, date: object, encoding: str | None, one_site: bool
) -> Wanted:
    """The columns that the user named, and obvious ones for the rest. With `one_site`, a `site` of "" is none."""
    columns: dict[str, Names] = {"text": text_names(text), "label": LABEL_COLUMNS, "site": SITE_COLUMNS}
    given = {"label": label, "site": site, "date": date}
    columns |= {role: str(name) for role, name in given.items() if name is not None}
    if one_site and site == "":
        del columns["site"]
    return Wanted(columns, ["site"] if one_site and site is None else [], encoding, flags=True)


def check_records(source: str, count: int) -> None:
    """Refuse more records than can be trained on."""
    if count > MOST_RECORDS:
        raise BenchError(
            f"{source} has {count:,} records, and training takes at most {MOST_RECORDS:,}. Give it a random sample."
        )


def read_records(
    source: object,
    text: str | Sequence[str] | None = None,
    label: str | None = None,
    site: str | None = None,
    date: str | None = None,
    date_format: str | None = None,
    *,
    encoding: str | None = None,
    training: bool = False,
) -> Records:
    """The records of anything that `read_table` reads. A column that is not named must have an obvious name.

    A comparison needs two sites. For `training` a model one will do, and so will a table without their column.
    """
    table = read_wanted(source, wanted_columns(text, label, site, date, encoding, one_site=training))
    keyers = {"text": folded, "label": name_key, "site": name_key, "date": folded}
    keys = {role: list(map(functools.cache(keyers[role]), table[role])) for role in table.names}
    bare_texts = list(map(bare, keys["text"]))
    skipped = dict.fromkeys(keys, 0)
    kept = []
    for row, cells in enumerate(zip(*keys.values(), strict=True)):
        if "" in cells:
            skipped[list(keys)[cells.index("")]] += 1
        else:
            kept.append(row)

    texts, text_ids = numbered([keys["text"][row] for row in kept])
    distinct, groups = numbered([bare_texts[row] for row in kept])
    if len(distinct) < FEWEST_TEXTS:
        lacking = "".join(f"; {count:,} lack a {role}" for role, count in skipped.items() if count)
        raise BenchError(
            f"{table.source}: training needs at least {FEWEST_TEXTS} different texts, and the column "
            f"{table.names['text']!r} has {len(distinct)} in complete rows (of {len(table):,} rows{lacking})."
        )
    label_names, labels, no_labels = _categories(table, "label", keys["label"], bare_texts, kept)
    most = MOST_TRAINED_LABELS if training else MOST_LABELS
    if len(label_names) > most:
        raise BenchError(
            f"{table.source}: the label column {table.names['label']!r} has {len(label_names):,} different "
            f"values, and the limit is {most:,}. Group them, or name another column with --label."
        )
    _check_several(table, "label", label_names, "nothing to tell apart")
    site_names, sites, no_sites = (
        _categories(table, "site", keys["site"], bare_texts, kept)
        if "site" in table
        else ((ONE_SITE,), np.zeros(len(kept), np.int64), [])
    )
    if not training:
        _check_several(table, "site", site_names, "no one to federate with")
    triples = (sites * len(texts) + text_ids) * len(label_names) + labels
    _, firsts, record_of_row = np.unique(triples, return_index=True, return_inverse=True)
    check_records(table.source, len(firsts))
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


def _check_several(table: Table, role: str, names: Sequence[str], lack: str) -> None:
    if len(names) < 2:
        raise BenchError(
            f"{table.source}: the {role} column {table.names[role]!r} has one value in all complete rows, so "
            f"there is {lack}. Add records of a second {role}, or name another column with --{role}."
        )


def numbered(keys: Sequence[str]) -> tuple[list[str], Indices]:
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
    used, indices = numbered([cells[row] for row in kept])
    copied = sum(bare(cells[row]) == texts[row] for row in kept) > len(kept) / 2
    many = len(used) > max(different / 2, FEWEST_TEXTS - 1)
    if role == "site":  # A long tail of tiny sites is real, if it follows some sizeable ones.
        many = many and int((np.bincount(indices) >= FEWEST_TEXTS).sum()) < 2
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

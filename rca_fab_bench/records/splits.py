"""Dividing a user's records into training and test records, so that no text or near copy is on both sides."""

import datetime
from dataclasses import dataclass, replace

import numpy as np

from rca_fab_bench import randomness
from rca_fab_bench.errors import BenchError
from rca_fab_bench.records.near_copies import near_copy_groups
from rca_fab_bench.records.own import FEWEST_TEXTS, Indices, Records

FOLDS = 5
# Past here intervals are narrow anyway, and one fold fewer saves a quarter of the training.
MANY_RECORDS = 10_000
PERIODS = 10
# Each costs a training. With more sites than this, several are held out at a time.
MOST_HOLDOUTS = 6


@dataclass(frozen=True, eq=False)
class Fold:
    """The rows to train and to test on, both in order and so site by site."""

    repeat: int
    train: Indices
    test: Indices


@dataclass(frozen=True, eq=False)
class Plan:
    """Splits in which a record is tested at most once in each repeat.

    `parts` [repeats, records] deals the test records into the sets whose scores give an interval. `overlap`
    is the ratio of test to training records where the parts train on each other, and otherwise 0.
    """

    splits: list[Fold]
    parts: Indices
    overlap: float
    cutoff: datetime.date | None = None

    def within(self, rows: slice) -> dict[int, Fold]:
        """The splits of the records at `rows` alone, by number, where they leave some on both sides."""

        def inside(side: Indices) -> Indices:
            return side[slice(*np.searchsorted(side, [rows.start, rows.stop]))]

        folds = (Fold(each.repeat, inside(each.train), inside(each.test)) for each in self.splits)
        return {number: fold for number, fold in enumerate(folds) if len(fold.train) and len(fold.test)}


def with_near_copies(records: Records) -> Records:
    """The records, with texts that differ by a number or a few words in one group."""
    _, firsts = np.unique(records.groups, return_index=True)
    groups = near_copy_groups([records.texts[row] for row in firsts.tolist()])
    if groups.max() + 1 < FEWEST_TEXTS:
        raise BenchError(
            f"A comparison needs at least {FEWEST_TEXTS} different texts, and these are near copies of only "
            f"{groups.max() + 1}. If their small differences matter, give --split-near-copies."
        )
    return replace(records, groups=groups[records.groups])


def cross_validation(records: Records, repeats: int | None, seed: int) -> Plan:
    """Repeated cross-validation over groups, each fold with its share of every site.

    Labels are not stratified. A small site's training labels would then give away its test labels, which
    favours training alone.
    """
    count = FOLDS if len(records) <= MANY_RECORDS else FOLDS - 1
    _, firsts = np.unique(records.groups, return_index=True)
    splits, parts = [], []
    for repeat in range(repeats or 1):
        ties = randomness.permutation(randomness.key(seed, "folds", repeat), len(firsts))
        order = np.lexsort((ties, records.sites[firsts]))
        folds = (np.argsort(order) % count)[records.groups]
        splits += [Fold(repeat, np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(count)]
        parts.append(folds + repeat * count)
    return Plan(splits, np.stack(parts), 1 / (count - 1))


def by_date(records: Records, days: Indices, cutoff: str | datetime.date | None = None) -> Plan:
    """Train on what came before `cutoff`, and test on texts first seen from then on: by default the newest fifth.

    The parts are consecutive periods, because records that are close in time resemble each other.
    """
    first_seen = np.full(records.groups.max() + 1, days.max())
    np.minimum.at(first_seen, records.groups, days)
    first_seen = first_seen[records.groups]
    dates, counts = np.unique(first_seen, return_counts=True)
    if len(dates) < 2:
        raise BenchError(
            f"All texts have the same first date in {records.columns['date']!r}: there is no later one."
        )
    # Later copies of earlier texts are on neither side, so the fifth is that of the records in use.
    tested, trained = len(records) - counts.cumsum()[:-1], np.searchsorted(np.sort(days), dates[1:])
    newest = dates[1:][np.abs(tested / (tested + trained) - 1 / FOLDS).argmin()]
    try:
        start = datetime.datetime.fromisoformat(str(cutoff)).toordinal() if cutoff else int(newest)
    except ValueError:
        raise BenchError(f"The cutoff must be a date such as 2024-03-31, not {cutoff!r}.") from None
    if not dates[0] < start <= dates[-1]:
        first, last = (datetime.date.fromordinal(day) for day in dates[[0, -1]])
        raise BenchError(
            f"The cutoff must come after {first} and no later than {last}, to leave records on both sides."
        )
    test = np.flatnonzero(first_seen >= start)
    order = test[
        np.lexsort((randomness.bits_at(randomness.key("periods"), records.groups[test]), first_seen[test]))
    ]
    parts = np.zeros((1, len(records)), np.int64)
    parts[0, order] = np.arange(len(test)) * PERIODS // len(test)
    return Plan([Fold(0, np.flatnonzero(days < start), test)], parts, 0.0, datetime.date.fromordinal(start))


def held_out_sites(records: Records, plan: Plan) -> Plan:
    """Test each site on a model of the other sites, without their copies of its texts. A single split still holds."""
    count = min(len(records.site_names), MOST_HOLDOUTS if len(records) <= MANY_RECORDS else FOLDS - 1)
    # Dealt by size, so that every turn leaves about as much to train on.
    turns = (np.argsort(np.argsort(np.bincount(records.sites), kind="stable")) % count)[records.sites]
    rows = np.arange(len(records))
    train, test = (plan.splits[0].train, plan.splits[0].test) if len(plan.splits) == 1 else (rows, rows)
    splits = []
    for turn in range(count):
        held = test[turns[test] == turn]
        others = train[(turns[train] != turn) & ~np.isin(records.groups[train], records.groups[held])]
        if len(held) and len(others):
            splits.append(Fold(0, others, held))
    return Plan(splits, turns[None], 1 / (count - 1), plan.cutoff)

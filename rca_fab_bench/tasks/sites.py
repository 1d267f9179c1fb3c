"""Tasks whose records come from named sites: members, which train, and new sites, which only test."""

import dataclasses
import functools
import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rca_fab_bench.guard import DATA_FILES
from rca_fab_bench.tasks.config import About, Config
from rca_fab_bench.tasks.task import Task, TestSet

TENTHS = {"train": 7, "validation": 1, "test_id": 2}
NEW_SITES = "test_new_sites"
SPLITS = (*TENTHS, NEW_SITES)
TESTS = {
    "test_id": About("Member sites", "It has held-out records of the sites that train.", "Members"),
    NEW_SITES: About("New sites", "It has the records of sites that never train.", "New sites"),
}

Columns = dict[str, list[Any]]


class Report(NamedTuple):
    site: str
    label: int
    text: str


@dataclasses.dataclass(frozen=True, eq=False)
class SiteSplit:
    """The columns of a split. `client_id` numbers the members from 0, largest first, and then the new sites."""

    id: list[str]
    text: list[str]
    label: NDArray[np.int64]
    client_id: NDArray[np.int64]
    site: list[str]
    group: list[str]


@dataclasses.dataclass(frozen=True, eq=False)
class SiteRecords:
    """The splits that `read` gives when they are first needed. `sha256` is their `digest`."""

    label_names: tuple[str, ...]
    version: str
    sha256: str
    read: Callable[[], Mapping[str, Columns]]

    @functools.cached_property
    def splits(self) -> dict[str, SiteSplit]:
        return {split: _site_split(columns) for split, columns in self.read().items()}

    def task(self) -> Task:
        train = self.splits["train"]
        sizes = Counter(train.site)
        return Task(
            label_names=self.label_names,
            texts=train.text,
            labels=train.label,
            sizes=tuple(sizes.values()),
            site_names=tuple(sizes),
            validation={"validation": _test_set(self.splits["validation"])},
            tests={test: _test_set(self.splits[test]) for test in TESTS},
            version=self.version,
            sha256=self.sha256,
        )


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class SiteConfig(Config):
    """A config that also gives every column of its splits."""

    records: SiteRecords


def site_config(name: str, records: SiteRecords) -> SiteConfig:
    # The copies that `datasets` keeps.
    DATA_FILES.append(rf"rca_fab_bench[/\\]{name}(-[^/\\]*)?[/\\].*\.arrow$")
    return SiteConfig(name, records.task, TESTS, records=records)


def _site_split(columns: Columns) -> SiteSplit:
    numbers: dict[str, Any] = {name: np.array(columns[name], np.int64) for name in ("label", "client_id")}
    return SiteSplit(**{**columns, **numbers})


def _test_set(split: SiteSplit) -> TestSet:
    return TestSet(split.id, split.text, split.label, split.group, split.site)


def encoded(splits: Mapping[str, Columns]) -> bytes:
    """The records as JSON, in the one form that their digest is taken of."""
    return json.dumps(splits, separators=(",", ":")).encode()


def digest(splits: Mapping[str, Columns]) -> str:
    return hashlib.sha256(encoded(splits)).hexdigest()


def divide(name: str, reports: Iterable[Report], is_member: Callable[[str, int], bool]) -> dict[str, Columns]:
    """The four splits of `reports`. `is_member` is asked with a site's name and its number of distinct texts.

    Of exact copies the first is kept. Near copies share a split, so a new site loses those of a member's reports.
    """
    from rca_fab_bench.records.near_copies import near_copy_groups
    from rca_fab_bench.records.writing import bare, folded

    distinct: dict[str, Report] = {}
    for report in reports:
        distinct.setdefault(bare(folded(report.text)), report)
    distinct.pop("", None)
    kept = sorted(distinct.values(), key=lambda report: hashlib.sha256(report.text.encode()).digest())
    members = {site for site, size in Counter(each.site for each in kept).items() if is_member(site, size)}
    rows = list(zip(kept, near_copy_groups([each.text for each in kept]).tolist(), strict=True))
    dealt = _deal([(report.site, group) for report, group in rows if report.site in members])

    parts: dict[str, list[tuple[Report, int]]] = {split: [] for split in SPLITS}
    for report, group in rows:
        if report.site in members or group not in dealt:
            parts[dealt.get(group, NEW_SITES)].append((report, group))
    sizes = Counter(report.site for split in ("train", NEW_SITES) for report, _ in parts[split])
    order = sorted({*members, *sizes}, key=lambda site: (site not in members, -sizes[site], site))
    clients = {site: client for client, site in enumerate(order)}
    return {split: _columns(f"{name}-{split}", part, clients) for split, part in parts.items()}


def _deal(rows: Sequence[tuple[str, int]]) -> dict[int, str]:
    """The split of each group, from the (site, group) of each record: the one that its sites are most short of."""
    groups = defaultdict(list)
    for site, group in rows:
        groups[group].append(site)
    dealt: dict[int, str] = {}
    owed: dict[str, Counter[str]] = {split: Counter() for split in TENTHS}  # in tenths of a record
    # Lone records come last, to even out what the groups leave.
    for group, sites in sorted(groups.items(), key=lambda item: (len(item[1]) == 1, item[0])):
        for split, tenths in TENTHS.items():
            for site in sites:
                owed[split][site] += tenths
        dealt[group] = max(TENTHS, key=lambda split: sum(owed[split][site] for site in sites))
        for site in sites:
            owed[dealt[group]][site] -= 10
    return dealt


def _columns(prefix: str, rows: list[tuple[Report, int]], clients: Mapping[str, int]) -> Columns:
    rows = sorted(rows, key=lambda row: clients[row[0].site])
    return {
        "id": [f"{prefix}-{number:05}" for number in range(len(rows))],
        "text": [report.text for report, _ in rows],
        "label": [report.label for report, _ in rows],
        "client_id": [clients[report.site] for report, _ in rows],
        "site": [report.site for report, _ in rows],
        "group": [f"group{group}" for _, group in rows],
    }

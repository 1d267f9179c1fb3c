"""What the harness runs a method on: the benchmark, a fresh draw of it, or a user's own records."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class TestSet:
    """Labelled records to score on. Records that share a group, such as a sentence frame, count as one in intervals.

    `sites` names the site that each record comes from, if records belong to sites: a member, or a new one.
    """

    __test__ = False  # not a pytest class

    ids: list[str]
    texts: list[str]
    labels: NDArray[np.int64]
    groups: list[str]
    sites: list[str] | None = None


@dataclass(frozen=True, eq=False)
class Task:
    """Training records and test sets.

    `texts` and `labels` (observed, as indices into `label_names`) hold the training records client by
    client: the first `sizes[0]` are client 0's, and so on. `config`, `version` and `sha256` identify the data.
    `validation` has the sets to choose settings on.
    """

    label_names: tuple[str, ...]
    texts: list[str]
    labels: NDArray[np.int64]
    sizes: tuple[int, ...]
    tests: Mapping[str, TestSet]
    config: str = "custom"
    version: str = ""
    sha256: str = ""
    site_names: tuple[str, ...] = ()
    validation: Mapping[str, TestSet] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.site_names:
            object.__setattr__(self, "site_names", tuple(f"fab{site}" for site in range(len(self.sizes))))

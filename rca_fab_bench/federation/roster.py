"""The clients' records, as only the harness sees them, and the facts about them that everyone knows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from rca_fab_bench.features.registry import Featurizer
from rca_fab_bench.features.reweighting import Reweighting, row_norms
from rca_fab_bench.federation.arrays import as_tensor
from rca_fab_bench.tasks.task import Task

# Skipping the zeros of dense features pays from this width, if at most this share of them is filled.
SPARSE_WIDTH, SPARSE_SHARE = 512, 0.1


@dataclass(frozen=True, eq=False)
class Facts:
    """What is public: the labels, the clients' names and sizes, and the features."""

    label_names: tuple[str, ...]
    names: tuple[str, ...]
    sizes: tuple[int, ...]
    featurizer: Featurizer
    n_features: int
    device: torch.device
    reweighting: Reweighting | None = None

    @property
    def n_terms(self) -> int:
        return len(self.reweighting.columns) if self.reweighting else self.featurizer.n_terms(self.n_features)

    def reweighted(self, reweighting: Reweighting) -> Self:
        return replace(self, n_features=reweighting.width, reweighting=reweighting)

    def tensor(self, features: Any) -> Tensor:
        """A featurizer's rows, as a method sees them."""
        return as_tensor(features).to(self.device)


@dataclass(frozen=True, eq=False)
class Roster:
    """Training records client by client. `x` [records, features] is a NumPy or SciPy array, and `y` [records]."""

    facts: Facts
    texts: list[str]
    x: Any
    y: NDArray[np.int64]

    @classmethod
    def of(cls, task: Task, featurizer: Featurizer, device: str = "cpu") -> Self:
        x, sizes = featurizer(task.texts), tuple(task.sizes)
        facts = Facts(task.label_names, task.site_names, sizes, featurizer, x.shape[1], torch.device(device))
        return cls(facts, task.texts, x, task.labels)

    @cached_property
    def starts(self) -> NDArray[np.int64]:
        """The row of each client's first record, and then the number of records."""
        return np.cumsum((0, *self.facts.sizes))

    def rows(self, site: int) -> slice:
        return slice(*self.starts[site : site + 2].tolist())

    def rows_of(self, sites: range | tuple[int, ...]) -> NDArray[np.int64]:
        if sites == range(len(self.facts.sizes)):
            return np.arange(len(self.y))
        starts = self.starts.tolist()
        return np.concatenate([np.arange(starts[site], starts[site + 1]) for site in sites])

    @cached_property
    def text_bytes(self) -> list[int]:
        """What pooling costs each client: the UTF-8 size of its texts (the paper's section 2.5)."""
        sites = range(len(self.facts.sizes))
        return [len("".join(self.texts[self.rows(site)]).encode(errors="replace")) for site in sites]

    @cached_property
    def nonzeros(self) -> Any:
        """`x` as a CSR array, or None unless it is mostly zeros."""
        x = self.x
        if x.dtype != np.float32:
            return None
        if sparse.issparse(x):
            return x
        if x.shape[1] < SPARSE_WIDTH or x[:: 1 + len(x) // 100].astype(bool).mean() > SPARSE_SHARE:
            return None
        cells = np.flatnonzero(x != 0)  # far quicker than SciPy's own conversion
        ends = cells.searchsorted(np.arange(len(x) + 1) * x.shape[1])
        index = np.int32 if len(cells) < 2**31 else np.int64
        return sparse.csr_array(
            (x.take(cells), (cells % x.shape[1]).astype(index), ends.astype(index)), x.shape
        )

    @cached_property
    def norms(self) -> NDArray[np.float64]:
        """Those of the rows of a sparse `x`."""
        return row_norms(self.x)

    @cached_property
    def columns_by_site(self) -> list[int]:
        return self.columns_filled(np.arange(len(self.y)))

    def columns_filled(self, rows: NDArray[np.int64]) -> list[int]:
        """For each site, how many columns of a sparse `x` its records among `rows` fill."""
        rows = np.sort(rows)
        x, last, counts = self.x[rows], np.empty(self.x.shape[1], np.int64), []
        for columns in np.split(x.indices, x.indptr[rows.searchsorted(self.starts[1:-1])]):
            last[columns] = places = np.arange(len(columns))
            counts.append(int(np.count_nonzero(last[columns] == places)))
        return counts

    def reweighted(self, reweighting: Reweighting) -> Self:
        return replace(self, facts=self.facts.reweighted(reweighting), x=reweighting(self.x))

    def pooled(self, sites: range | tuple[int, ...]) -> Self:
        """The records of `sites`, held by one client."""
        rows: Any = slice(None) if isinstance(sites, range) else self.rows_of(sites)
        texts = np.array(self.texts, object)[rows].tolist()
        facts = replace(self.facts, names=("pool",), sizes=(len(texts),))
        return type(self)(facts, texts, self.x[rows], self.y[rows])

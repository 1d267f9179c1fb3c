"""Features that a method has fitted to the records: some of the terms, each with a weight, as in TF-IDF."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse


@dataclass(frozen=True, eq=False)
class Reweighting:
    """A map from each row of features to a new row.

    The first `n_terms` columns count terms. Of those it keeps the `columns`, which ascend, raises the values to
    `power`, multiplies them by `scale` and brings them to unit length. The other columns, which are an embedding
    if there is one and then the intercept, are only multiplied by `rest`.
    """

    n_terms: int
    columns: NDArray[np.int32]
    scale: NDArray[np.float32]
    power: float
    rest: NDArray[np.float32]

    @property
    def width(self) -> int:
        return len(self.columns) + len(self.rest)

    def __call__(self, features: Any) -> sparse.csr_array:
        """Dense or sparse features [records, features] as [records, width]."""
        x = sparse.csr_array(features)
        if self.width < x.shape[1]:
            x = x[:, np.r_[self.columns, self.n_terms : x.shape[1]]]
        is_term, lengths = x.indices < len(self.columns), np.diff(x.indptr)
        values = np.where(is_term, np.copysign(abs(x.data) ** np.float32(self.power), x.data), x.data)
        values *= np.r_[self.scale, self.rest][x.indices]
        norms = row_norms(sparse.csr_array((values * is_term, x.indices, x.indptr), x.shape))
        np.divide(values, np.where(norms > 0, norms, 1).repeat(lengths), out=values, where=is_term)
        return sparse.csr_array((values, x.indices, x.indptr), x.shape)


def row_norms(x: sparse.csr_array) -> NDArray[np.float64]:
    squares = sparse.csr_array((np.square(x.data, dtype=np.float64), x.indices, x.indptr), x.shape)
    return np.sqrt(squares.sum(1))

"""Features that are computed once and serve every split of the same records."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rca_fab_bench.features.registry import Featurizer

_CHUNK = 4096


@dataclass(frozen=True, eq=False, kw_only=True)
class SharedFeatures(Featurizer):
    """`source`, with the rows of known texts kept. Counts are mostly zeros, and are kept sparse."""

    source: Featurizer
    rows: dict[str, int] = field(repr=False)
    matrix: Any = field(repr=False)

    def __call__(self, texts: Iterable[str]) -> NDArray[np.float32]:
        texts = list(texts)
        if not all(text in self.rows for text in texts):  # A method's own public texts.
            return self.source(texts)
        found = self.matrix[[self.rows[text] for text in texts]]
        return found.toarray() if sparse.issparse(found) else found

    def in_span_of(self, texts: Sequence[str]) -> "SharedFeatures":
        """The features of `texts` alone, rotated into as few columns as there are texts, where that is fewer.

        Inner products are unchanged, so a learner that depends on nothing else predicts the same, sooner.
        """
        distinct = list(dict.fromkeys(texts))
        if len(distinct) > 0.75 * self.matrix.shape[1]:
            return self
        x = self(distinct)
        matrix = np.hstack([np.transpose(np.linalg.qr(x[:, :-1].T, mode="r")), x[:, -1:]])
        return replace(self, rows={text: row for row, text in enumerate(distinct)}, matrix=matrix)


def share(source: Featurizer, texts: Sequence[str]) -> SharedFeatures:
    """Featurize each different text once."""
    distinct = list(dict.fromkeys(texts))
    if source.kind == "encoder":
        matrix = source(distinct)
    else:
        chunks = (distinct[start : start + _CHUNK] for start in range(0, len(distinct), _CHUNK))
        matrix = sparse.vstack([_compressed(source(chunk)) for chunk in chunks], format="csr")
    rows = {text: row for row, text in enumerate(distinct)}
    return SharedFeatures(source.name, source.kind, source=source, rows=rows, matrix=matrix)


def _compressed(dense: NDArray[np.float32]) -> Any:
    """Several times faster than `csr_array(dense)`, which searches the floats in two dimensions."""
    cells = np.flatnonzero(dense != 0)
    return sparse.csr_array((dense.ravel()[cells], np.divmod(cells, dense.shape[1])), dense.shape)

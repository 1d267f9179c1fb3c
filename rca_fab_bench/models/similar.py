"""The past cases nearest to a report: an exact search by the cosine of TF-IDF terms."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rca_fab_bench.features.hashed import hashed_ngrams
from rca_fab_bench.features.registry import MAX_WIDTH
from rca_fab_bench.features.reweighting import Reweighting

_COMMON = 128  # The commonest terms would be most of a sparse product's work, so they get a dense one.
_SCORES = 1 << 23  # held at a time
_BLOCK = 5000


class PastCases:
    """An index of texts. Terms are weighted by how rare they are among these, so no model takes part."""

    def __init__(self, texts: Sequence[str]) -> None:
        blocks = [hashed_ngrams(texts[i : i + _BLOCK], MAX_WIDTH) for i in range(0, len(texts), _BLOCK)]
        frequency = sum((np.bincount(x.indices, minlength=MAX_WIDTH) for x in blocks), np.zeros(MAX_WIDTH))[
            :-1
        ]
        idf = (np.log((1 + len(texts)) / (1 + frequency)) + 1).astype(np.float32)
        terms = np.arange(MAX_WIDTH - 1, dtype=np.int32)
        self._weighted = Reweighting(len(terms), terms, idf, 0.5, np.zeros(1, np.float32))
        self._common = np.argpartition(frequency, -_COMMON)[-_COMMON:]
        for i, block in enumerate(blocks):
            blocks[i] = self._weighted(block)
        self._postings = sparse.vstack(blocks, format="csr").T.tocsr()  # [terms, cases]
        self._dense = self._postings[self._common].toarray()

    def nearest(
        self, texts: Sequence[str], count: int, skipped: Sequence[int] | None = None
    ) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        """The nearest cases and their cosines [texts, count]. A cosine of 0 stands for no case.

        `skipped` has, for each text, a case that it may not be given, or -1.
        """
        rare = self._weighted(hashed_ngrams(texts, MAX_WIDTH))
        common = rare[:, self._common].toarray()
        rare.data[np.isin(rare.indices, self._common)] = 0
        rare.eliminate_zeros()
        cases, cosines = np.zeros((len(texts), count), np.int64), np.zeros((len(texts), count), np.float32)
        step = max(1, _SCORES // self._dense.shape[1])
        for start in range(0, len(texts), step):
            part = slice(start, start + step)
            scores = common[part] @ self._dense
            scores += (rare[part] @ self._postings).toarray()
            rows = np.arange(len(scores))
            if skipped is not None:
                own = np.array(skipped[part])
                scores[rows[own >= 0], own[own >= 0]] = 0
            for rank in range(count):
                cases[part, rank] = best = scores.argmax(1)
                cosines[part, rank] = scores[rows, best]
                scores[rows, best] = 0
        return cases, cosines

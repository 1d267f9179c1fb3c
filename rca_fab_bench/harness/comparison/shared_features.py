"""Features that are computed once and serve every split of the same records."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from rca_fab_bench.features.hashed import hashed_ngrams
from rca_fab_bench.features.registry import Featurizer


@dataclass(frozen=True, eq=False, kw_only=True)
class SharedFeatures(Featurizer):
    """A featurizer with the rows of known texts kept. Hashed counts are mostly zeros, and are kept sparse."""

    rows: dict[str, int] = field(repr=False)
    matrix: Any = field(repr=False)

    def __call__(self, texts: Iterable[str]) -> Any:
        texts = list(texts)
        if not all(text in self.rows for text in texts):  # A method's own public texts.
            return super().__call__(texts)
        found = self.matrix[[self.rows[text] for text in texts]]
        return found if self.sparse or isinstance(found, np.ndarray) else found.toarray()

    def losses(self, texts: Iterable[str]) -> dict[str, int]:
        """None to count for a split: a comparison counts them once, on all records."""
        return {}

    def in_span_of(self, texts: Sequence[str]) -> "SharedFeatures":
        """The features of `texts` alone, rotated into as few columns as there are texts, where that is fewer.

        Inner products are unchanged, so a learner that depends on nothing else predicts the same, sooner.
        """
        distinct = list(dict.fromkeys(texts))
        if self.sparse or self.kind == "text" or len(distinct) > 0.75 * self.matrix.shape[1]:
            return self
        x = self(distinct)
        matrix = np.hstack([np.transpose(np.linalg.qr(x[:, :-1].T, mode="r")), x[:, -1:]])
        return replace(self, rows={text: row for row, text in enumerate(distinct)}, matrix=matrix)


def share(source: Featurizer, texts: Sequence[str]) -> SharedFeatures:
    """Featurize each different text once."""
    distinct = list(dict.fromkeys(texts))
    matrix = hashed_ngrams(distinct, source.width) if source.kind == "hashed" else source(distinct)
    rows = {text: row for row, text in enumerate(distinct)}
    settings = {each.name: getattr(source, each.name) for each in fields(Featurizer)}
    return SharedFeatures(**settings, rows=rows, matrix=matrix)

"""How like the training records a text is, from 0 to 1."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rca_fab_bench.features.registry import Featurizer
from rca_fab_bench.models.linear import Linear

# Any term falls in some hashed column. So that chance makes few look known, only the commonest columns count.
MOST_KNOWN = 1 / 8
# Of the records. Among enough of them, almost any word occurs twice.
LEAST_SHARE = 0.002


@dataclass(frozen=True, eq=False)
class Familiarity:
    """The share of a text's terms that are `known` [terms], or without terms its cosine to the embedding `centre`."""

    known: NDArray[np.bool_]
    centre: NDArray[np.float32]

    @classmethod
    def of_profile(cls, sums: NDArray[Any], featurizer: Featurizer) -> Self:
        """From the `profile` of all training records. A term is known if `LEAST_SHARE` of them, and two, hold it."""
        n_terms = featurizer.n_terms(len(sums))
        if not n_terms:
            centre = sums[:-1] / max(float(np.linalg.norm(sums[:-1])), 1e-12)
            return cls(np.zeros(0, bool), centre.astype(np.float32))
        known = sums[:n_terms] > max(1.5, LEAST_SHARE * sums[-1])
        if featurizer.kind != "vocabulary":
            known[np.argsort(-sums[:n_terms].round(), kind="stable")[int(n_terms * MOST_KNOWN) + 1 :]] = False
        return cls(known, np.zeros(0, np.float32))

    @classmethod
    def of_model(cls, linear: Linear, featurizer: Featurizer) -> Self:
        """The terms that the model kept, which costs no privacy. If it chose none, every text is familiar."""
        chosen = linear.reweighting
        known = np.full(chosen.n_terms if chosen else featurizer.n_terms(linear.weights.shape[1]), not chosen)
        if chosen:
            known[chosen.columns] = True
        return cls(known, np.zeros(0, np.float32))

    def __call__(self, features: Any) -> NDArray[np.float64]:
        if not len(self.known):
            cosines = features[:, :-1] @ self.centre if len(self.centre) else np.ones(features.shape[0])
            return np.clip(cosines, 0, 1, dtype=np.float64)
        x = sparse.csr_array(features)
        is_term = x.indices < len(self.known)
        is_known = is_term & self.known.take(x.indices, mode="clip")
        terms, known = (np.diff(np.r_[0, each.cumsum()][x.indptr]) for each in (is_term, is_known))
        return known / np.maximum(terms, 1)


def profile(features: Any, n_terms: int) -> NDArray[np.float64]:
    """A sum over records [features]: how many hold each term or, without terms, their embeddings."""
    if not n_terms:
        return features.sum(0, dtype=np.float64)
    return np.bincount(sparse.csr_array(features).indices, minlength=features.shape[1]).astype(np.float64)

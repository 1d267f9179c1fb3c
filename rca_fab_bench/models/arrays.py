"""A model's parts as plain named arrays, for a file or a message, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rca_fab_bench.features.reweighting import Reweighting
from rca_fab_bench.models.familiarity import Familiarity
from rca_fab_bench.models.linear import Linear, Offset

Arrays = dict[str, NDArray[Any]]


def linear_arrays(linear: Linear, shared: Linear | None = None) -> Arrays:
    """Of a site's model that adds to `shared`, only the offset. `weights` is stored as [features, classes]."""
    arrays: Arrays = {}
    if linear.offset is not None:
        offset = sparse.csr_array(linear.offset)
        arrays = {"offset": offset.data, "offset_columns": offset.indices, "offset_starts": offset.indptr}
    if shared and linear.weights is shared.weights and arrays:
        return arrays
    arrays["weights"] = linear.weights.T
    if terms := linear.reweighting:
        arrays |= {"n_terms": np.array([terms.n_terms]), "power": np.array([terms.power])}
        arrays |= {"columns": terms.columns, "scale": terms.scale, "rest": terms.rest}
    return arrays


def linear_from(arrays: Mapping[str, NDArray[Any]], shared: Linear | None = None) -> Linear:
    """The inverse of `linear_arrays`. Arrays that do not fit together raise a ValueError or a KeyError."""
    terms = None
    if "columns" in arrays:
        n_terms, columns = int(arrays["n_terms"].item()), arrays["columns"]
        terms = Reweighting(n_terms, columns, arrays["scale"], arrays["power"].item(), arrays["rest"])
        ascending = (np.diff(np.r_[-1, columns, n_terms]) > 0).all()
        if not (ascending and len(terms.scale) == len(columns) and terms.width == len(arrays["weights"])):
            raise ValueError("the terms do not fit the weights")
    linear = shared if shared and "weights" not in arrays else Linear(arrays["weights"].T, terms)
    if "offset" not in arrays:
        return linear
    parts = arrays["offset"], arrays["offset_columns"], arrays["offset_starts"]
    offset = sparse.csr_array(parts, linear.weights.shape)
    offset.check_format()
    return linear.plus(Offset(offset))


def familiarity_arrays(familiarity: Familiarity) -> Arrays:
    known = np.flatnonzero(familiarity.known).astype(np.int32)
    return {"known": known, "all_terms": np.array([len(familiarity.known)]), "centre": familiarity.centre}


def familiarity_from(arrays: Mapping[str, NDArray[Any]]) -> Familiarity:
    known = np.zeros(int(arrays["all_terms"].item()), bool)
    known[arrays["known"]] = True
    return Familiarity(known, arrays["centre"])

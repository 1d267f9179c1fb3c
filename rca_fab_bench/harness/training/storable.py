"""From what a finished run returned to a `Model`, which is arrays alone."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from rca_fab_bench.errors import BenchError, MethodError
from rca_fab_bench.federation.ledger import Ledger
from rca_fab_bench.federation.models import OnFeatures
from rca_fab_bench.federation.roster import Facts
from rca_fab_bench.harness.methods import Method
from rca_fab_bench.models.linear import Linear
from rca_fab_bench.models.manifest import About, Guarantee, Protect
from rca_fab_bench.privacy.accounting import DELTA, exact_epsilon


class Parts(NamedTuple):
    """The shared model, and the sites' own by name."""

    shared: Linear
    personal: dict[str, Linear]


def parts_of(models: Mapping[int | None, Any], facts: Facts) -> Parts:
    """A run's models, by their site's place or None. Where none is shared, the mean of the sites' stands in."""
    linears = {owner: _linear(model, facts) for owner, model in models.items()}
    personal = {facts.names[site]: linear for site, linear in linears.items() if site is not None}
    if None in linears:
        return Parts(linears[None], personal)
    if any(linear.reweighting for linear in personal.values()):
        raise BenchError("Sites' models on reweighted features can be stored only beside a shared one.")
    mean = sum(linear.weights for linear in personal.values()) / len(personal)
    return Parts(Linear(np.asfortranarray(mean)), personal)


def about(method: Method, params: Mapping[str, Any], **more: Any) -> About:
    """Of the parameters only numbers are kept, since a string may be a path."""
    numbers = {name: value for name, value in params.items() if isinstance(value, int | float | None)}
    return About(method=method.name, params=numbers, **more)


def guarantee_of(ledgers: list[Ledger], epsilon: float, protect: Protect, public: list[str]) -> Guarantee:
    """The guarantee of runs on disjoint records or sites, if their ledgers bear it out. Join any that share some.

    It states the limit `epsilon`, since what a method spends of that may depend on what it has seen.
    """
    for ledger in ledgers:
        check_private(ledger, protect)
        if (spent := max(map(exact_epsilon, ledger.accounts()), default=0.0)) > epsilon:
            raise BenchError(f"The method spends ε = {spent:.6g}, and the limit is {epsilon:g}.")
    return Guarantee(epsilon, DELTA, protect, public)


def check_private(ledger: Ledger, protect: Protect) -> None:
    if ledger.releases and ledger.track not in ("client-dp", f"{protect}-dp"):
        fault = (
            "protects single records only"
            if ledger.track == "record-dp"
            else "uses the records without noise"
        )
        raise BenchError(f"The method {fault}. To protect each {protect}, leave out --method.")
    if ledger.scored_at_clients:
        raise BenchError("The method gives sites personal parts, which no ε covers. Choose one without.")


def _linear(model: Any, facts: Facts) -> Linear:
    if isinstance(model, OnFeatures) and isinstance(model.model, nn.Module):
        model = model.model
    if type(model) is nn.Linear:
        weights = model.weight.detach().float().clone()
        weights[:, -1] += 0 if model.bias is None else model.bias.detach()  # The last feature is always 1.
        model = weights
    if isinstance(model, Tensor | np.ndarray):
        model = Linear(torch.as_tensor(model).detach().to_dense().float().cpu().numpy())
    if not isinstance(model, Linear):
        raise BenchError(
            f"The method's model is a {type(model).__name__}, which cannot be stored without code. To keep a model, "
            "return weights [classes, features], an nn.Linear or fed.linear(weights)."
        )
    expected = len(facts.label_names), model.reweighting.width if model.reweighting else facts.n_features
    if model.weights.shape != expected:
        raise MethodError(
            f"weights must be [classes, features] = {list(expected)}, not {list(model.weights.shape)}"
        )
    offset = None if model.offset is None else sparse.csr_array(model.offset, dtype=np.float32)
    if not (np.isfinite(model.weights).all() and (offset is None or np.isfinite(offset.data).all())):
        raise MethodError("the model's weights hold NaN or infinity")
    # As they are after loading, so that both add up their products in the same order.
    return replace(model, weights=np.asfortranarray(model.weights, np.float32), offset=offset)

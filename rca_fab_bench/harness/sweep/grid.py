"""The cells of a sweep: every combination of method, data, features and parameters."""

import functools
import hashlib
import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from rca_fab_bench.errors import BenchError, real_number, whole_number
from rca_fab_bench.features.registry import Featurizer, featurizer
from rca_fab_bench.federation.own_code import OwnCode
from rca_fab_bench.federation.parcels import fingerprint
from rca_fab_bench.harness.code_digest import package_digest
from rca_fab_bench.harness.methods import Method, MethodLike, find_method
from rca_fab_bench.harness.trials import MOST_SEEDS
from rca_fab_bench.tasks.registry import find_config
from rca_fab_bench.tasks.validation import Validation, check_validation

MOST_CELLS = 100_000


@dataclass(frozen=True, eq=False)
class Cell:
    """One experiment, with its data by name. `key` is a digest of all that determines its result."""

    label: str
    method: Method
    params: dict[str, Any]
    config: str
    featurizer: Featurizer
    seeds: int
    device: str
    validation: Validation
    key: str


def grid(
    methods: MethodLike | Iterable[MethodLike],
    *,
    config: Any = None,
    alpha: Any = None,
    clients: Any = None,
    data_seed: Any = None,
    draws: int = 0,
    epsilon: Any = None,
    params: Mapping[str, Any] | None = None,
    features: Any = None,
    seeds: int = 5,
    device: str = "auto",
    validation: Validation = False,
) -> list[Cell]:
    """The distinct cells, checked. Each axis is one value or several; a parameter goes to the methods that take it."""
    seeds = whole_number("seeds", seeds, 1, MOST_SEEDS)
    if whole_number("draws", draws, 0, MOST_SEEDS):
        if data_seed is not None:
            raise BenchError(
                "Give either data seeds or a number of draws, which stands for data seeds 1 to N."
            )
        data_seed = range(1, draws + 1)
    found = [find_method(method) for method in _values("methods", methods)]
    settings = _settings(found, params or {}, epsilon)
    named = {"config": config, "alpha": alpha, "clients": clients, "data_seed": data_seed}
    data = [_values(name, axis) for name, axis in named.items()]
    featurizers = [None if name is None else featurizer(str(name)) for name in _values("features", features)]
    axes = [{name: values for name, values in settings.items() if method.accepts(name)} for method in found]
    count = sum(math.prod(map(len, [featurizers, *data, *own.values()])) for own in axes)
    if count > MOST_CELLS:
        raise BenchError(f"The grid has {count:,} cells, and a sweep takes at most {MOST_CELLS:,}.")

    configs = [find_config(c, alpha=a, clients=k, seed=s) for c, a, k, s in itertools.product(*data)]
    if len({tuple(each.tests) for each in configs}) > 1:
        raise BenchError("These configs have different test sets. Sweep them one after another.")
    for each in configs:
        check_validation(each.name, validation)
    default = functools.cache(featurizer)
    cells: dict[str, Cell] = {}
    for label, method, own in zip(_labels(found), found, axes, strict=True):
        code = (
            package_digest(),
            method.spec,
            fingerprint((method.files, method.function), OwnCode(method.home)),
        )
        bound = [method.bind(dict(zip(own, row, strict=True))) for row in itertools.product(*own.values())]
        digests = [(values, fingerprint(values)) for values in bound]
        for each, chosen, (values, digest) in itertools.product(configs, featurizers, digests):
            kind = default(method.features(each.features)) if chosen is None else chosen
            key = hashlib.sha256(
                ascii((code, digest, each.identity, kind.name, seeds, device, validation)).encode()
            ).hexdigest()
            cells.setdefault(
                key, Cell(label, method, values, each.name, kind, seeds, device, validation, key[:32])
            )
    return list(cells.values())


def _values(name: str, axis: Any) -> list[Any]:
    single = isinstance(axis, str | Mapping) or callable(axis) or getattr(axis, "shape", None) == ()
    if single or not isinstance(axis, Iterable):
        return [axis]
    values = list(itertools.islice(axis, MOST_CELLS + 1))
    if not values:
        raise BenchError(f"The sweep has no values for {name}.")
    return values


def _settings(methods: list[Method], params: Mapping[str, Any], epsilon: Any) -> dict[str, list[Any]]:
    if epsilon is not None:
        if "epsilon" in params:
            raise BenchError("epsilon is given twice: as an axis of its own and as a parameter.")
        params = {"epsilon": _values("epsilon", epsilon), **params}
        for value in params["epsilon"]:
            if isinstance(value, bool) or not 0 < real_number("epsilon", value) < math.inf:
                raise BenchError(f"epsilon must be a finite number above 0, not {value!r}.")
    for name in params:
        if not any(method.accepts(name) for method in methods):
            known = ", ".join(dict.fromkeys(key for method in methods for key in method.parameters))
            raise BenchError(
                f"No method in the sweep has a parameter {name!r}. They have: {known or 'none'}."
            )
    return {name: _values(name, axis) for name, axis in params.items()}


def _labels(methods: list[Method]) -> list[str]:
    """Each method's name, numbered where different methods share one."""
    identities = [(method.name, method.spec, method.files or id(method.function)) for method in methods]
    numbers = {each: number for number, each in enumerate(dict.fromkeys(identities), 1)}
    names = [name for name, *_ in numbers]
    return [f"{each[0]} #{numbers[each]}" if names.count(each[0]) > 1 else each[0] for each in identities]

"""The methods and features of a comparison. All are fixed before any record is scored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rca_fab_bench.errors import BenchError
from rca_fab_bench.features.registry import Featurizer, featurizer
from rca_fab_bench.harness.comparison.arms import Learner
from rca_fab_bench.harness.methods import Method, MethodLike, find_method

OPEN_METHODS = ("ridge", "fedavg")  # Ridge's statistics add up, so federating loses nothing.
PRIVATE_METHODS = ("dp-sgd", "dp-centroids")
PRIVATE_METHODS_FOR_ENCODERS = ("dp-sgd", "dp-fedavg")  # dp-centroids needs features that count words.
# Every column gets noise and costs time for each record and round, and noise drowns what rare words would add.
PRIVATE_FEATURES = "hashed:512"
# The methods' own defaults suit the benchmark's balanced test sets. Real labels are unequal and harder to learn:
# balancing them costs accuracy, and a tight clip stops DP-SGD short at any budget.
SETTINGS: dict[str, dict[str, Any]] = {"ridge": {"balanced": False}, "dp-sgd": {"clip": 1.0, "lr": 4.0}}


@dataclass(frozen=True)
class Lineup:
    """`open` starts with the method that is also trained alone and pooled. `private` has one for each budget."""

    open: list[Learner]
    private: list[Learner]
    features: Featurizer
    private_features: Featurizer


def line_up(
    methods: Sequence[MethodLike],
    params: Mapping[str, Any],
    epsilons: Sequence[float],
    features: Featurizer | None,
    sites: int,
) -> Lineup:
    """Methods that take an `epsilon` replace the default private ones, and the rest the default open ones.

    Each of `params` goes to the methods that take it: those in `methods`, if there are any. `features` go to
    all methods, except that the default ones keep their own in place of sparse ones or tokens.
    """
    if "epsilon" in params:
        raise BenchError("Give privacy budgets with --epsilon (epsilons= in Python), not as a parameter.")
    given = list({(m.spec, m.files or m.function): m for m in map(find_method, methods)}.values())
    names = [method.name for method in given]
    given = [
        replace(m, name=f"{m.name} #{n}") if names.count(m.name) > 1 else m for n, m in enumerate(given, 1)
    ]
    dense = features if features and not features.sparse and features.kind != "text" else None
    if features and not dense and not given:
        raise BenchError(
            f"The default methods need dense vectors, and the features {features.name!r} are not. Use 'hashed' or an "
            f"encoder, or name a method that takes them: --method {'fedavg' if features.sparse else 'FILE.py'}."
        )
    # Each site sends ridge a matrix of the width squared, so many sites get a narrower one.
    usual = dense or featurizer(f"hashed:{2048 if sites <= 24 else 1024 if sites <= 96 else 512}")
    swept = [method for method in given if "epsilon" in method.parameters]
    opened = [method for method in given if method not in swept]
    open_features = (opened and features) or usual
    private_features = (swept and features) or dense or featurizer(PRIVATE_FEATURES)
    defaults = PRIVATE_METHODS_FOR_ENCODERS if private_features.kind == "encoder" else PRIVATE_METHODS
    opened, swept = opened or list(map(find_method, OPEN_METHODS)), swept or list(map(find_method, defaults))
    settable = given or [*opened, *swept]
    for name in params:
        if not any(method.accepts(name) for method in settable):
            known = "; ".join(f"{m.name}: {', '.join(m.parameters) or 'none'}" for m in settable)
            raise BenchError(f"No method here has a parameter {name!r}. Their parameters are {known}.")

    def learner(method: Method, **fixed: float) -> Learner:
        mine = {name: value for name, value in params.items() if method in settable and method.accepts(name)}
        return Learner(method, method.bind(SETTINGS.get(method.spec, {}) | mine | fixed))

    private = [learner(method, epsilon=each) for method in swept for each in sorted(set(epsilons))]
    return Lineup(list(map(learner, opened)), private, open_features, private_features)

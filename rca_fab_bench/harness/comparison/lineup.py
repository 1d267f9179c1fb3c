"""The methods and features of a comparison. All are fixed before any record is scored."""

import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rca_fab_bench.errors import BenchError
from rca_fab_bench.features.registry import Featurizer, featurizer
from rca_fab_bench.harness.comparison.arms import Learner
from rca_fab_bench.harness.comparison.findings import QUOTED_EPSILON
from rca_fab_bench.harness.methods import Method, MethodLike, find_method

OPEN_METHOD = "tfidf"
RECORD_METHOD, SITE_METHOD = "dp-tfidf", "site-dp-tfidf"
EPSILONS = (1.0, 3.0, QUOTED_EPSILON, 30.0)
VAST_EPSILON = 1e6  # for a method that cannot do without its noise
# The dense methods' own defaults suit the paper's balanced test sets. Real labels are unequal and harder to learn:
# balancing them costs accuracy, and a tight clip stops DP-SGD short at any budget.
SETTINGS: dict[str, dict[str, Any]] = {"ridge": {"balanced": False}, "dp-sgd": {"clip": 1.0, "lr": 4.0}}


@dataclass(frozen=True)
class Curve:
    """A private method without its noise, and at each budget from the smallest."""

    without_noise: Learner
    points: list[Learner]


@dataclass(frozen=True)
class Lineup:
    """`open` starts with the method that is also trained alone and pooled."""

    open: list[Learner]
    curves: list[Curve]

    @property
    def features(self) -> list[Featurizer]:
        learners = [*self.open, *(curve.without_noise for curve in self.curves)]
        return list(dict.fromkeys(each.features for each in learners))


def line_up(
    methods: Sequence[MethodLike],
    params: Mapping[str, Any],
    epsilons: Sequence[float] | None,
    features: Featurizer | None,
    sites: int,
) -> Lineup:
    """Methods that take an `epsilon` replace the default private ones, and the rest the default open one.

    Each of `params` goes to the methods that take it: those in `methods`, if there are any. `features` go to
    all methods, except that the default ones keep their own in place of tokens.
    """
    if "epsilon" in params:
        raise BenchError("Give privacy budgets with --epsilon (epsilons= in Python), not as a parameter.")
    given = list({(m.spec, m.files or m.function): m for m in map(find_method, methods)}.values())
    names = [method.name for method in given]
    given = [
        replace(m, name=f"{m.name} #{n}") if names.count(m.name) > 1 else m for n, m in enumerate(given, 1)
    ]
    if features and features.kind == "text" and not given:
        raise BenchError(
            f"The default methods need vectors, and the features {features.name!r} are tokens. Use 'sparse' or an "
            "encoder, or name a method that takes tokens: --method FILE.py."
        )
    swept = [method for method in given if "epsilon" in method.parameters]
    opened = [method for method in given if method not in swept] or [find_method(OPEN_METHOD)]
    swept = swept or [find_method(RECORD_METHOD), find_method(SITE_METHOD)]
    settable = given or [*opened, *swept]
    for name in params:
        if not any(method.accepts(name) for method in settable):
            known = "; ".join(f"{m.name}: {', '.join(m.parameters) or 'none'}" for m in settable)
            raise BenchError(f"No method here has a parameter {name!r}. Their parameters are {known}.")

    def learner(method: Method, **fixed: float | None) -> Learner:
        mine = {name: value for name, value in params.items() if method in settable and method.accepts(name)}
        chosen = features if features and (method in given or features.kind != "text") else None
        # Dense columns are dear: each gets noise, and each site sends ridge a matrix of their number squared.
        width = 512 if fixed or sites > 96 else 1024 if sites > 24 else 2048
        bound = method.bind(SETTINGS.get(method.spec, {}) | mine | fixed)
        return Learner(method, bound, chosen or featurizer(method.features(f"hashed:{width}")))

    def curve(method: Method) -> Curve:
        # Protecting whole sites is the dearest to train and seldom an option, which one budget is enough to show.
        budgets = sorted(set(epsilons or ([QUOTED_EPSILON] if method.spec == SITE_METHOD else EPSILONS)))
        points = [learner(method, epsilon=each) for each in budgets]
        return Curve(learner(method, epsilon=_without_noise(method)), points)

    return Lineup(list(map(learner, opened)), [] if epsilons == [] else list(map(curve, swept)))


def _without_noise(method: Method) -> float | None:
    """The `epsilon` that turns noise off. Where None is the default, it only leaves the noise to another setting."""
    parameter = method.parameters["epsilon"]
    optional = type(None) in typing.get_args(parameter.annotation) and parameter.default is not None
    return None if optional else VAST_EPSILON

"""Running a method once, for its models."""

import contextlib
import functools
import io
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rca_fab_bench.errors import MethodError
from rca_fab_bench.federation.blame import blaming
from rca_fab_bench.federation.own_code import OwnCode
from rca_fab_bench.federation.roster import Roster
from rca_fab_bench.federation.server import Federation
from rca_fab_bench.guard import running_a_method
from rca_fab_bench.harness.methods import Method
from rca_fab_bench.harness.snapshots import Snapshot
from rca_fab_bench.runtimes.run import Run
from rca_fab_bench.runtimes.scheduler import execute

NOMINAL_SIZE = 100

Progress = Callable[[str], object]


class Learner:
    """A method with its parameters. Each run starts from a fresh copy of both."""

    def __init__(self, method: Method, params: Mapping[str, Any]) -> None:
        self.method, self.params = method, method.bind(params)
        with blaming(method.function):
            self.snapshot = Snapshot(method, self.params)

    def run(self, roster: Roster, hide_sizes: bool = False, **options: Any) -> Run:
        """A finished run. `options` are those of `Run`. With `hide_sizes` the server takes all sites for equal."""
        method = self.snapshot.copy(None)

        @functools.wraps(method)
        def served(fed: Federation) -> Any:
            return method(with_equal_sizes(fed) if hide_sizes else fed)

        return finished(Run(served, {}, roster, 0, OwnCode(self.method.home), **options))

    def rehearse(self, like: Roster) -> Run | None:
        """A run on a few made-up records, to see what the method does. None if it needs more than those."""
        facts, classes = like.facts, len(like.facts.label_names)
        names, size = facts.names[:3], max(8, classes)
        y = np.arange(size * len(names)) % classes
        texts = [f"made up report {row} of kind{label} with the tool" for row, label in enumerate(y)]
        roster = Roster(
            replace(facts, names=names, sizes=(size,) * len(names)), texts, facts.featurizer(texts), y
        )
        with contextlib.suppress(MethodError), contextlib.redirect_stdout(io.StringIO()):
            return self.run(roster)
        return None


def with_equal_sizes(fed: Federation) -> Federation:
    """The same federation, in which no weight and no noise can depend on a site's size."""
    return fed._but(_facts=replace(fed._facts, sizes=(NOMINAL_SIZE,) * len(fed._facts.sizes)))


def finished(run: Run) -> Run:
    with running_a_method():
        execute([run])
    return run


def models_of(run: Run) -> dict[int | None, Any]:
    return dict(zip(run.owners, run.models, strict=True))


def sites_of(roster: Roster) -> NDArray[np.int64]:
    """Each record's site."""
    return np.repeat(np.arange(len(roster.facts.sizes)), roster.facts.sizes)


def subset(roster: Roster, rows: NDArray[np.int64]) -> Roster:
    """The records at `rows`, which go site by site. A site with none of them is left out."""
    sites, sizes = np.unique(sites_of(roster)[rows], return_counts=True)
    names = tuple(roster.facts.names[site] for site in sites.tolist())
    facts = replace(roster.facts, names=names, sizes=tuple(sizes.tolist()))
    return Roster(facts, [roster.texts[row] for row in rows.tolist()], roster.x[rows], roster.y[rows])

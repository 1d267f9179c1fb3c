"""Training a model that may be handed to others. All that it takes from the records passes through secret noise.

Some records or sites are set aside to calibrate on. No unit is on both sides, so each side may spend the whole budget.
"""

import functools
import secrets
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rca_fab_bench.errors import BenchError, MethodError
from rca_fab_bench.federation.roster import Roster
from rca_fab_bench.federation.server import Call, Federation
from rca_fab_bench.harness.training.calibrating import private_confidence
from rca_fab_bench.harness.training.running import Learner, Progress, finished, models_of
from rca_fab_bench.harness.training.storable import about, check_private, guarantee_of, parts_of
from rca_fab_bench.models.familiarity import Familiarity
from rca_fab_bench.models.manifest import Protect, Score
from rca_fab_bench.models.model import Model
from rca_fab_bench.privacy.accounting import noise_for
from rca_fab_bench.runtimes.run import Run

SET_ASIDE = {"record": 0.1, "site": 0.15}
MOST_SET_ASIDE = 2000
SETTINGS = "The method, its parameters and features, and any column names that were given."
PUBLIC = {
    "record": [
        "The set of labels.",
        SETTINGS,
        "The number of records. It sets the noise, and is not stored.",
    ],
    "site": ["The set of labels.", SETTINGS, "The number of sites. It sets the noise, and is not stored."],
}


def train_privately(
    learner: Learner,
    roster: Roster,
    validation: Roster | None,
    config: str | None,
    epsilon: float,
    protect: Protect,
    progress: Progress,
) -> Model:
    """`validation` records are of the same sites, so they can stand in for those set aside only at record level."""
    facts, sigma = roster.facts, noise_for(epsilon)
    learner.snapshot.refuse_records(roster, [])
    if protect == "site":
        train, held, on = *_split_sites(roster), "sites set aside"
    elif validation:
        train, held, on = _pooled(roster, _shuffled(len(roster.y))), validation, "the validation split"
        held = _pooled(held, _shuffled(len(held.y)))
    else:
        train, held, on = *_split_records(roster), "records set aside"
    if rehearsal := learner.rehearse(train):
        check_private(rehearsal.ledger, protect)
        parts_of(models_of(rehearsal), rehearsal.roster.facts)

    progress("Training with secret noise")
    options: dict[str, Any] = {"secret": True, "max_epsilon": epsilon}
    run = learner.run(train, protect == "site", tap=functools.partial(_at_unit, protect), **options)
    check_private(run.ledger, protect)
    shared = parts_of(models_of(run), train.facts).shared
    familiarity = Familiarity.of_model(shared, facts.featurizer)

    def calibrate(fed: Federation) -> Any:
        return private_confidence(fed, shared, familiarity, protect, noise_multiplier=sigma)

    progress(f"Calibrating on {on}")
    calibrated = finished(Run(calibrate, {}, held, 0, **options))
    [(confidence, accuracy)] = calibrated.models
    privacy = guarantee_of([run.ledger, calibrated.ledger], epsilon, protect, PUBLIC[protect])
    scores = [] if accuracy is None else [Score(on, accuracy)]
    origin = about(learner.method, learner.params, config=config, privacy=privacy, scores=scores)
    return Model(facts.label_names, facts.featurizer, shared, {}, familiarity, confidence, origin)


def _at_unit(protect: Protect, run: Run, call: Call, ask: Callable[[Call], Any]) -> Any:
    if call.release and call.per_record != (protect == "record"):
        unit = "record" if call.per_record else "site"
        raise MethodError(f"the method protects each {unit}: give --protect {unit}, or leave out --method")
    return ask(call)


def _shuffled(count: int) -> NDArray[np.int64]:
    """A secret order. In a sorted one, a changed name could move every other unit to another place or side."""
    return np.random.default_rng(secrets.randbits(128)).permutation(count)


def _split_records(roster: Roster) -> tuple[Roster, Roster]:
    if len(roster.y) < 2:
        raise BenchError("A private model needs at least 2 records, and learns little from under a thousand.")
    held, train = _set_aside(len(roster.y), "record")
    return _pooled(roster, train), _pooled(roster, held)


def _split_sites(roster: Roster) -> tuple[Roster, Roster]:
    held, train = (
        _nameless(roster, roster.rows_of(tuple(sites.tolist())), np.take(roster.facts.sizes, sites).tolist())
        for sites in _set_aside(len(roster.facts.sizes), "site")
    )
    return train, held


def _set_aside(units: int, protect: Protect) -> list[NDArray[np.int64]]:
    return np.split(_shuffled(units), [min(max(round(units * SET_ASIDE[protect]), 1), MOST_SET_ASIDE)])


def _pooled(roster: Roster, rows: NDArray[np.int64]) -> Roster:
    """As one site, so that a record's site is protected with the rest of it."""
    return _nameless(roster, rows, [len(rows)])


def _nameless(roster: Roster, rows: NDArray[np.int64], sizes: list[int]) -> Roster:
    names = tuple(f"site{number}" for number in range(len(sizes)))
    facts = replace(roster.facts, names=names, sizes=tuple(sizes))
    return Roster(facts, [roster.texts[row] for row in rows.tolist()], roster.x[rows], roster.y[rows])

"""Training without privacy: one model on all records, and others on part of them, for scores and calibration."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from rca_fab_bench import randomness
from rca_fab_bench.errors import MethodError
from rca_fab_bench.federation.roster import Roster
from rca_fab_bench.harness.training.calibrating import fit_confidence
from rca_fab_bench.harness.training.running import Learner, Progress, models_of, sites_of, subset
from rca_fab_bench.harness.training.storable import Parts, about, parts_of
from rca_fab_bench.models import calibration
from rca_fab_bench.models.calibration import Calibration
from rca_fab_bench.models.familiarity import Familiarity, profile
from rca_fab_bench.models.manifest import BySite, Score
from rca_fab_bench.models.model import Model
from rca_fab_bench.records.near_copies import near_copy_groups

FOLDS = 5
ENOUGH = 20_000  # held-out records of one kind. Once there are as many, no further fold is trained.
FEWEST_SITES = 5  # With fewer, holding one out leaves a model unlike the final one.

Rows = NDArray[np.int64]


class Answers(NamedTuple):
    """What a model said of records that it had not seen."""

    scores: NDArray[np.float32]
    familiarity: NDArray[np.float64]
    labels: Rows


def train_plainly(
    learner: Learner, roster: Roster, validation: Roster | None, config: str | None, progress: Progress
) -> Model:
    """Without `validation` records, cross-validation takes their place."""
    facts, groups = roster.facts, near_copy_groups(roster.texts)
    if rehearsal := learner.rehearse(roster):
        parts_of(models_of(rehearsal), rehearsal.roster.facts)
    by_record, by_site = [] if validation else _record_folds(groups), _site_folds(roster, groups)
    known = "the validation split" if validation else f"cross-validation, {len(by_record)} of {FOLDS} folds"
    own, new = f"{known}, with personal parts", f"held-out sites, {len(by_site)} of {FOLDS} folds"
    answers: dict[str, list[Answers]] = {known: [], own: [], new: []}
    turns = [(kind, *fold) for kind, folds in [(known, by_record), (new, by_site)] for fold in folds]
    for turn, (kind, train, test) in enumerate(turns, 1):
        progress(f"Training {turn} of {len(turns) + 1}: {kind.partition(',')[0]}")
        # A method may need every site. Any other fault of its shows again in the last training.
        with contextlib.suppress(*[MethodError] * (kind == new)):
            _answer(*_fit(learner, subset(roster, train)), subset(roster, test), answers[kind], answers[own])
    progress(f"Training {len(turns) + 1} of {len(turns) + 1}: all {len(roster.y):,} records")
    parts, familiarity = _fit(learner, roster)
    if validation:
        _answer(parts, familiarity, validation, answers[known], answers[own])

    held = {
        kind: Answers(*map(np.concatenate, zip(*each, strict=True))) for kind, each in answers.items() if each
    }
    tallies = {kind: calibration.tally(*each) for kind, each in held.items()}
    confidence = fit_confidence(len(facts.label_names), *map(tallies.get, (known, new, own)))
    curves = {known: confidence.shared, own: confidence.personal, new: confidence.shared}
    if known in held and new in held:
        curves |= {kind: Calibration.fit(tallies[kind], len(facts.label_names)) for kind in (known, new)}
        apart = BySite(list(facts.names), curves[known], curves[new])
        confidence = msgspec.structs.replace(confidence, by_site=apart)
    scores = [_score(kind, each, curves[kind]) for kind, each in held.items()]
    sizes = {"records": len(roster.y), "sites": len(facts.sizes)}
    origin = about(learner.method, learner.params, config=config, scores=scores, **sizes)
    return Model(facts.label_names, facts.featurizer, *parts, familiarity, confidence, origin)


def _fit(learner: Learner, roster: Roster) -> tuple[Parts, Familiarity]:
    facts = roster.facts
    familiarity = Familiarity.of_profile(profile(roster.x, facts.n_terms), facts.featurizer)
    return parts_of(models_of(learner.run(roster)), facts), familiarity


def _answer(
    parts: Parts, familiar: Familiarity, held: Roster, shared: list[Answers], own: list[Answers]
) -> None:
    familiarity = familiar(held.x)
    shared.append(Answers(parts.shared.scores(held.x), familiarity, held.y))
    for site, name in enumerate(held.facts.names):
        if name in parts.personal:
            rows = held.rows(site)
            own.append(Answers(parts.personal[name].scores(held.x[rows]), familiarity[rows], held.y[rows]))


def _record_folds(groups: Rows) -> list[tuple[Rows, Rows]]:
    folds = (randomness.permutation(randomness.key("model folds"), int(groups.max()) + 1) % FOLDS)[groups]
    return list(_enough(folds, groups))


def _site_folds(roster: Roster, groups: Rows) -> list[tuple[Rows, Rows]]:
    """Sites are dealt by size, so that every turn leaves about as much to train on."""
    if len(roster.facts.sizes) < FEWEST_SITES:
        return []
    turns = np.argsort(np.argsort(roster.facts.sizes, kind="stable")) % FOLDS
    return list(_enough(turns[sites_of(roster)], groups))


def _enough(folds: Rows, groups: Rows) -> Iterator[tuple[Rows, Rows]]:
    """Rows to train and to test on. No copy of a test record trains."""
    for fold in itertools.takewhile(lambda fold: (folds < fold).sum() < ENOUGH, range(FOLDS)):
        test = np.flatnonzero(folds == fold)
        train = np.flatnonzero(~np.isin(groups, groups[test]))
        if len(train) and len(test):
            yield train, test


def _score(on: str, held: Answers, curve: Calibration) -> Score:
    predicted, classes = held.scores.argmax(1), held.scores.shape[1]
    right = predicted == held.labels
    met = np.bincount(predicted, minlength=classes) + np.bincount(held.labels, minlength=classes)
    f1 = 2 * np.bincount(held.labels[right], minlength=classes)[met > 0] / met[met > 0]
    error = calibration.calibration_error(curve.probabilities(held.scores, held.familiarity).max(1), right)
    return Score(on, round(float(right.mean()), 4), len(right), round(float(f1.mean()), 4), round(error, 4))

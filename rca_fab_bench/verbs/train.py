"""Training a model to keep, on a user's records or on a config."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from rca_fab_bench.errors import BenchError
from rca_fab_bench.features.registry import featurizer
from rca_fab_bench.files import OutputFolder
from rca_fab_bench.models.folder import FILES
from rca_fab_bench.models.model import Model
from rca_fab_bench.records.own import Records, read_records
from rca_fab_bench.records.writing import folded
from rca_fab_bench.tasks.registry import features_of, load_task
from rca_fab_bench.tasks.task import Task

if TYPE_CHECKING:
    from rca_fab_bench.harness.methods import MethodLike


def train(
    source: object = None,
    *,
    config: str | None = None,
    text: str | Sequence[str] | None = None,
    label: str | None = None,
    site: str | None = None,
    encoding: str | None = None,
    method: "MethodLike | None" = None,
    params: Mapping[str, Any] | None = None,
    features: str | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: Callable[[str], object] | None = None,
) -> Model:
    """A calibrated model of all the records in `source`, or of a `config`'s train split. `out` is a folder for it."""
    if (source is None) == (config is None):
        raise BenchError("Give either your records (FILE...) or --config NAME.")
    if out is not None:
        OutputFolder(out, "train").check(FILES)
    if config is None:
        task, validation = (
            _task(read_records(source, text, label, site, encoding=encoding, training=True)),
            None,
        )
    else:
        task, validation = _splits(config)

    # Only now is torch imported, so that bad input is refused at once.
    from rca_fab_bench.federation.roster import Roster
    from rca_fab_bench.harness.methods import find_method
    from rca_fab_bench.harness.training.plain import train_plainly
    from rca_fab_bench.harness.training.running import Learner

    learner = Learner(find_method(method or "tfidf"), params or {})
    usual = features_of(config) if config else "hashed"
    mapping = featurizer(features or learner.method.features(usual), cache=config is not None)
    rosters = Roster.of(task, mapping), validation and Roster.of(validation, mapping)
    model = train_plainly(learner, *rosters, config, progress or (lambda stage: None))
    model = _with_columns(model, text=text, label=label, site=site)
    if out is not None:
        model.save(out)
    return model


def _with_columns(model: Model, **named: str | Sequence[str] | None) -> Model:
    """`predict` looks for the same columns."""
    lists = {
        role: names if isinstance(names, list | tuple) else [names] for role, names in named.items() if names
    }
    columns = {role: list(map(str, names)) for role, names in lists.items()}
    return dataclasses.replace(model, about=msgspec.structs.replace(model.about, columns=columns))


def _task(records: Records) -> Task:
    sizes = tuple(np.bincount(records.sites).tolist())
    return Task(records.label_names, records.texts, records.labels, sizes, {}, site_names=records.site_names)


def _splits(config: str) -> tuple[Task, Task]:
    """A config's train and validation splits, folded as a user's texts are."""
    task = load_task(config)
    held = task.validation["validation"]
    names, sites, sizes = np.unique(held.sites or [], return_inverse=True, return_counts=True)
    order = np.argsort(sites, kind="stable")
    texts = [folded(held.texts[row]) for row in order.tolist()]
    validation = Task(
        task.label_names,
        texts,
        held.labels[order],
        tuple(sizes.tolist()),
        {},
        site_names=tuple(names.tolist()),
    )
    return dataclasses.replace(task, texts=list(map(folded, task.texts)), tests={}, validation={}), validation

"""Training a model to keep, on a user's records or on a config."""

import dataclasses
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from rca_fab_bench.errors import BenchError, real_number, require_memory
from rca_fab_bench.features.registry import Featurizer, featurizer
from rca_fab_bench.files import OutputFolder
from rca_fab_bench.models.folder import FILES
from rca_fab_bench.models.manifest import Protect
from rca_fab_bench.models.model import Model
from rca_fab_bench.records.own import Records, read_records
from rca_fab_bench.records.private import read_private_records
from rca_fab_bench.records.writing import folded
from rca_fab_bench.tasks.registry import features_of, load_task
from rca_fab_bench.tasks.task import Task

if TYPE_CHECKING:
    from rca_fab_bench.harness.methods import MethodLike

METHODS = {None: "tfidf", "record": "dp-tfidf", "site": "site-dp-tfidf"}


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
    epsilon: float | None = None,
    protect: Protect | None = None,
    labels: Sequence[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: Callable[[str], object] | None = None,
) -> Model:
    """A calibrated model of the records in `source`, or of a `config`. It is saved only if `out` names a folder.

    `source` is what `compare` takes, and needs no column of sites. With `epsilon`, all of the model is private for
    each record or, with `protect="site"`, each site. The set of `labels` must then be given, and is public.
    """
    params, progress = dict(params or {}), progress or (lambda stage: None)
    if (source is None) == (config is None):
        raise BenchError("Give your records (FILE...) or --config NAME, and not both.")
    if config is not None and any(each is not None for each in (text, label, site, encoding)):
        raise BenchError("--text, --label, --site and --encoding are for your own files, not for a config.")
    if epsilon is not None:
        epsilon, protect = _check_budget(epsilon, protect or "record", params)
    elif protect is not None or labels is not None:
        raise BenchError("--protect and --labels are for a private model. Give its budget too: --epsilon E.")
    if out is not None:
        OutputFolder(out, "train").check(FILES)

    progress("Reading the records")
    validation = None
    if config is not None:
        task, validation = _splits(config, labels)
    elif epsilon is None:
        records = read_records(source, text, label, site, encoding=encoding, training=True)
        if len(records) < records.rows:
            progress(_left_out(records))
        task = _task(records)
    elif labels is None:
        raise BenchError(
            "A private model cannot take its labels from the records. List them: --labels A,B,C."
        )
    else:
        site = "" if protect == "record" and site is None else site
        task = _task(read_private_records(source, labels, text, label, site, encoding=encoding))
    if protect == "site" and len(task.sizes) < 2:
        raise BenchError("--protect site needs the records of several sites. Name their column with --site.")

    # Only now is torch imported, so that bad input is refused at once.
    from rca_fab_bench.federation.roster import Roster
    from rca_fab_bench.harness.methods import find_method
    from rca_fab_bench.harness.training import plain, private, running

    found = find_method(method or METHODS[protect])
    budget = {"epsilon": epsilon} if epsilon and found.accepts("epsilon") else {}
    learner = running.Learner(found, params | budget)
    name = features or found.features(features_of(config) if config else "hashed")
    mapping = _featurizer(name, task, config, progress)
    rosters = Roster.of(task, mapping), Roster.of(validation, mapping) if validation else None
    if epsilon and protect:
        model = private.train_privately(learner, *rosters, config, epsilon, protect, progress)
    else:
        model = plain.train_plainly(learner, *rosters, config, progress)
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


def _check_budget(epsilon: float, protect: Protect, params: Mapping[str, Any]) -> tuple[float, Protect]:
    if not 0 < (epsilon := real_number("epsilon", epsilon)) < math.inf:
        raise BenchError(f"epsilon must be a finite number above 0, not {epsilon}.")
    if protect not in ("record", "site"):
        raise BenchError(f"protect must be 'record' or 'site', not {protect!r}.")
    if "epsilon" in params:
        raise BenchError("Give the budget with --epsilon alone, and not as a parameter too.")
    return epsilon, protect


def _featurizer(name: str, task: Task, config: str | None, progress: Callable[[str], object]) -> Featurizer:
    """The embeddings of a user's records are not kept on disk."""
    mapping = featurizer(name, cache=config is not None)
    if mapping.kind == "text":
        raise BenchError(
            "A model that reads tokens cannot be stored without code. Use an encoder's features."
        )
    dense = getattr(mapping(task.texts[:1]), "nbytes", 0) * len(task.texts)
    require_memory(2 * dense, "Training", "Use sparse or narrower features.")
    for loss, count in mapping.losses(task.texts).items():
        progress(f"For the encoder, {count:,} texts are {loss.removeprefix('texts_')}")
    return mapping


def _left_out(records: Records) -> str:
    lost = records.rows - len(records)
    counts = {f"without a {role}": count for role, count in records.skipped.items()}
    counts["repeated"] = lost - sum(counts.values())
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts.items() if count)
    return f"Left out {lost:,} of {records.rows:,} rows: {reasons}"


def _task(records: Records) -> Task:
    sizes = tuple(np.bincount(records.sites).tolist())
    return Task(records.label_names, records.texts, records.labels, sizes, {}, site_names=records.site_names)


def _splits(config: str, labels: Sequence[str] | None) -> tuple[Task, Task]:
    """A config's train and validation splits, folded as a user's texts are."""
    task = load_task(config)
    if labels is not None and sorted(labels) != sorted(task.label_names):
        raise BenchError(f"The labels of {config} are {', '.join(task.label_names)}. Leave out --labels.")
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

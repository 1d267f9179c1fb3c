"""Adding a model's answers to a table of any length."""

import dataclasses
import itertools
import json
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rca_fab_bench.errors import BenchError
from rca_fab_bench.files import OutputFile
from rca_fab_bench.models.explaining import explain as words_of
from rca_fab_bench.models.explaining import has_words
from rca_fab_bench.models.folder import load_model
from rca_fab_bench.models.model import Model
from rca_fab_bench.models.similar import PastCases
from rca_fab_bench.records.columns import LABEL_COLUMNS, Names, fold, listing
from rca_fab_bench.records.own import MOST_RECORDS, SITE_COLUMNS
from rca_fab_bench.records.stream import Chunk, TableStream
from rca_fab_bench.records.table import paths_of, source_name
from rca_fab_bench.records.writers import Added, writer_for
from rca_fab_bench.reports.predictions import summary
from rca_fab_bench.results.agreement import Agreement, Tally

NEAREST = 3
_RANKS = [("prediction", "confidence"), ("runner_up", "runner_up_confidence"), ("third", "third_confidence")]


@dataclasses.dataclass(frozen=True)
class Predicted:
    """What `predict` wrote. `columns` names those that it read, by role, and `added` those that it added.

    `personal` counts the rows that a site's own part answered, and is None for a model that has none.
    `labels` is None for a table without labels.
    """

    out: str
    rows: int
    columns: dict[str, str]
    added: list[str]
    flagged: dict[str, int]
    personal: int | None
    labels: Agreement | None

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), indent=1)

    def __str__(self) -> str:
        return summary(
            self.out, self.rows, self.columns, self.added, self.flagged, self.personal, self.labels
        )


def predict(
    model: Model | str | os.PathLike[str],
    source: object,
    out: str | os.PathLike[str],
    *,
    text: str | Sequence[str] | None = None,
    label: str | None = None,
    site: str | None = None,
    encoding: str | None = None,
    explain: bool = True,
    similar: object = None,
    overwrite: bool = False,
    progress: Callable[[int], object] | None = None,
) -> Predicted:
    """Write the rows of `source` to the file `out`, each with its likeliest causes.

    `model` is a model or its folder, and `similar` a table of past cases. Columns that are not named are those
    that the model was trained with, and a `label` or `site` of "" is none. `progress` gets each chunk's length.
    """
    file = OutputFile(out, overwrite)
    writer = writer_for(file.path)
    _check_apart(file.path, [*paths_of(source), *paths_of(similar)])
    file.check()
    model = model if isinstance(model, Model) else load_model(model)
    if site and not model.uses_sites:
        warnings.warn(
            "This model has no part for any one site, so the site makes no difference.", stacklevel=2
        )
    roles = {"label": label, "site": site} if model.uses_sites else {"label": label}
    usual = [model.about.columns.get("text"), None]
    table = _open(source, model, [text] if text else usual, roles, encoding)
    past = (
        None
        if similar is None
        else _Past(_open(similar, model, [text or usual[0], *usual], {"label": label}, encoding))
    )
    for role, name in roles.items():
        if name and role not in table.names and not (past and role in past.names):
            raise BenchError(
                f"{source_name(source)} has no column {name!r}. Columns found: {listing(table.header)}."
            )
    if explain and not has_words(model.featurizer):
        warnings.warn(
            "This model reads texts through an encoder alone, so it has no words to give.", stacklevel=2
        )
        explain = False

    added: Added = {
        name: kind
        for rank in _RANKS[: len(model.labels)]
        for name, kind in zip(rank, (str, float), strict=True)
    }
    added |= {"flag": str} | ({"words": str} if explain else {}) | (past.added if past else {})
    added = _beside(table.header, added)
    tally = Tally(model.labels) if "label" in table.names else None
    flagged, personal = Counter[str](), 0
    with file.writing() as draft, writer(draft, table, added) as add:
        for chunk in table:
            sites = chunk.cells.get("site")
            probabilities, marks, features = model.assess(chunk.texts, sites)
            flags, order = np.array(marks), np.argsort(-probabilities, kind="stable")[:, : len(_RANKS)]
            columns = [*chunk.columns, *_ranked(model.labels, probabilities, order, flags == "empty"), marks]
            if explain:
                columns.append(list(map(", ".join, words_of(model, chunk.texts, sites, features, order))))
            add(columns + (past.columns(chunk) if past else []))
            flagged.update(marks)
            personal += sum(
                n for name, n in Counter(sites).items() if model.linear_for(name) is not model.shared
            )
            if tally:
                tally.add(chunk, probabilities, flags)
            if progress:
                progress(len(chunk))
    return Predicted(
        os.fspath(out),
        flagged.total(),
        table.names,
        list(added),
        {flag: flagged[flag] for flag in ("empty", "unfamiliar")},
        personal if model.sites else None,
        tally.agreement() if tally else None,
    )


def _check_apart(out: Path, inputs: Sequence[str | os.PathLike[str]]) -> None:
    for given in inputs:
        path = Path(given).expanduser()
        if path.is_dir() and path.resolve() in out.resolve().parents:
            raise BenchError(f"{out} is in {given}, whose tables are all read. Write it outside that folder.")
        if path.exists() and out.exists() and path.samefile(out):
            raise BenchError(f"{out} is one of the files to read. Give the output another name.")


def _open(
    source: object, model: Model, texts: Sequence[Any], roles: Mapping[str, str | None], encoding: str | None
) -> TableStream:
    """The table, by the first choice of text columns that it has. None stands for an obvious name."""
    obvious: dict[str, Names] = {"label": LABEL_COLUMNS, "site": SITE_COLUMNS}
    optional: dict[str, Names] = {}
    for role, name in roles.items():
        if name != "":
            optional[role] = name or next(iter(model.about.columns.get(role, ())), obvious[role])
    errors = []
    for text in dict.fromkeys(tuple(each) if isinstance(each, list) else each for each in texts):
        try:
            return TableStream(source, text, optional=optional, encoding=encoding)
        except BenchError as error:
            errors.append(error)
    raise errors[0]


def _beside(header: Sequence[str], added: Added) -> Added:
    """The added columns, all with the same number after their names if the table has any of them already."""
    taken = set(map(fold, header))
    suffixes = itertools.chain([""], (f"_{number}" for number in itertools.count(2)))
    suffix = next(each for each in suffixes if taken.isdisjoint(fold(name + each) for name in added))
    return {name + suffix: kind for name, kind in added.items()}


def _ranked(
    labels: Sequence[str],
    probabilities: NDArray[np.float64],
    order: NDArray[np.int64],
    empty: NDArray[np.bool_],
) -> Iterator[list[Any]]:
    """A column of labels and one of confidences for each rank. An empty text gets no label, and a confidence of 0."""
    names = np.array([*labels, None], object)
    for ranked, confidence in zip(order.T, np.take_along_axis(probabilities, order, 1).T, strict=True):
        yield names[np.where(empty, -1, ranked)].tolist()
        yield np.where(empty, 0, confidence.round(4)).tolist()


class _Past:
    """The cases of a user's table, as columns to put beside new reports."""

    def __init__(self, table: TableStream) -> None:
        cases: dict[str, list[Any]] = {"file": [], "row": [], "cause": [], "text": []}
        for chunk in table:
            cases["file"] += [chunk.source] * len(chunk)
            cases["row"] += chunk.rows
            cases["cause"] += chunk.cells.get("label") or [""] * len(chunk)
            cases["text"] += chunk.texts
            if len(cases["text"]) > MOST_RECORDS:
                raise BenchError(f"--similar takes at most {MOST_RECORDS:,} past cases. Give it the newest.")
        if not any(cases["text"]):
            raise BenchError(
                f"{table.files[0]} has no past case: its column {table.names['text']!r} is empty."
            )
        if "label" not in table.names:
            warnings.warn(f"{table.files[0]} has no column of causes. Name it with --label.", stacklevel=3)
        self.names, self._index = table.names, PastCases(cases["text"])
        self._places = {place: i for i, place in enumerate(zip(cases["row"], cases["text"], strict=True))}
        if len(table.files) == 1:
            del cases["file"]
        self._cases = [np.array([*values, None], object) for values in cases.values()]
        kinds = {name: int if name == "row" else str for name in cases} | {"similarity": float}
        self.added: Added = {f"similar_{n + 1}_{name}": kinds[name] for n in range(NEAREST) for name in kinds}

    def columns(self, chunk: Chunk) -> list[list[Any]]:
        """A case with a report's own row number and text is that report, and is passed over."""
        own = [self._places.get(place, -1) for place in zip(chunk.rows, chunk.texts, strict=True)]
        columns = []
        for cases, cosines in zip(
            *(each.T for each in self._index.nearest(chunk.texts, NEAREST, own)), strict=True
        ):
            columns += [values[np.where(cosines > 0, cases, -1)].tolist() for values in self._cases]
            columns.append([round(cosine, 3) if cosine > 0 else None for cosine in cosines.tolist()])
        return columns

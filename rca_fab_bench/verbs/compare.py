"""Comparing training alone, federated and pooled on a user's own records."""

import datetime
import html
import math
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec

from rca_fab_bench.errors import BenchError, whole_number
from rca_fab_bench.features.registry import featurizer
from rca_fab_bench.files import OutputFolder
from rca_fab_bench.harness.comparison.description import describe
from rca_fab_bench.harness.comparison.findings import Findings
from rca_fab_bench.harness.comparison.migration import migrated
from rca_fab_bench.records import splits
from rca_fab_bench.records.own import read_records
from rca_fab_bench.reports.comparison import explanation, verdict
from rca_fab_bench.reports.comparison.text import comparison_text
from rca_fab_bench.results.model import dump_json

if TYPE_CHECKING:
    from rca_fab_bench.harness.methods import MethodLike

MOST_REPEATS = 100
FILES = ("comparison.html", "comparison.json")

Folder = str | os.PathLike[str]


class Comparison(Findings, kw_only=True, frozen=True):
    """The findings with their verdict. It prints as the terminal summary, and shows as the page in a notebook."""

    verdict: list[str]
    site_verdicts: dict[str, str] = msgspec.field(default_factory=dict)
    notes: list[str]
    treated_as_public: list[str]
    privacy_caveat: str

    @classmethod
    def load(cls, path: Folder) -> Self:
        """The comparison in a comparison.json or its folder, whichever release wrote it."""
        file = Path(path, FILES[1]) if Path(path).is_dir() else Path(path)
        try:
            fields = msgspec.json.decode(file.read_text(encoding="utf-8-sig"), type=dict[str, Any])
            findings = migrated(fields)
            sentences = {"site_verdicts": verdict.site_verdicts(findings)}
            return msgspec.convert(sentences | fields | msgspec.to_builtins(findings), cls)
        except (OSError, msgspec.DecodeError, UnicodeDecodeError, BenchError) as error:
            raise BenchError(f"Cannot read {str(file)!r} as a comparison: {error}") from None

    def to_json(self) -> str:
        return dump_json(self)

    def to_dict(self) -> dict[str, Any]:
        """The plain values of the JSON."""
        return msgspec.json.decode(self.to_json())

    def to_html(self) -> str:
        """One self-contained page."""
        from rca_fab_bench.reports.comparison.page import comparison_page

        return comparison_page(self, self.verdict, self.notes)

    def save(self, folder: Folder) -> None:
        """Write comparison.html and comparison.json."""
        contents = self.to_html().encode(), f"{self.to_json()}\n".encode()
        OutputFolder(folder, "compare").write(dict(zip(FILES, contents, strict=True)))

    def __repr__(self) -> str:
        return comparison_text(self, self.verdict, self.notes)

    def _repr_html_(self) -> str:
        # In a frame, so that the page's styles do not reach the notebook.
        style = "width: 100%; height: 44rem; border: 0"
        return f'<iframe sandbox title="Comparison" style="{style}" srcdoc="{html.escape(self.to_html())}"></iframe>'


def compare(
    source: object = None,
    *,
    config: str | None = None,
    text: str | Sequence[str] | None = None,
    label: str | None = None,
    site: str | None = None,
    encoding: str | None = None,
    date: str | None = None,
    date_format: str | None = None,
    cutoff: str | datetime.date | None = None,
    methods: "MethodLike | Iterable[MethodLike]" = (),
    params: Mapping[str, Any] | None = None,
    epsilons: Iterable[float] | None = None,
    features: str | None = None,
    cache: bool = False,
    repeats: int | None = None,
    split_near_copies: bool = False,
    seed: int = 0,
    out: Folder | None = None,
    progress: Callable[[str], object] | None = None,
) -> Comparison:
    """Would federating help each site, and what would privacy cost? Nothing is written unless `out` is given.

    `source` is a file, folder or archive, a list of them, a pandas DataFrame or a `datasets.Dataset`. `text`,
    `label` and `site` name its columns, where they are not obvious, and several `text` columns are joined.
    `encoding` is that of text files, if not UTF-8. The test is cross-validation, `repeats` times over, or with a `date`
    column the records from `cutoff` on. The first of `methods` is also trained alone and pooled, and those that
    take an `epsilon` are trained at each of `epsilons`. `cache` lets an encoder keep its embeddings on disk.
    Near copies stay on one side of a split, unless `split_near_copies`. In place of a `source`, `config` names one of
    the benchmark's tasks, which has its own test records.
    """
    if (source is None) == (config is None):
        raise BenchError("Give either your records or --config NAME, one of the benchmark's tasks.")
    if config is not None and any((text, label, site, encoding, date, repeats, split_near_copies)):
        raise BenchError(f"{config} has its own columns and split. Leave out the options that choose them.")
    budgets = [epsilons] if isinstance(epsilons, int | float) else list(() if epsilons is None else epsilons)
    if not all(isinstance(each, numbers.Real) and 0 < float(each) < math.inf for each in budgets):
        raise BenchError(f"Each epsilon must be a finite number above 0, not {budgets}.")
    repeats = None if repeats is None else whole_number("repeats", repeats, 1, MOST_REPEATS)
    if not isinstance(seed, int):
        raise BenchError(f"seed must be a whole number, not {seed!r}.")
    if date is None and (cutoff or date_format):
        raise BenchError("A cutoff or a date format needs the column of dates: give --date COLUMN.")
    if date is not None and repeats not in (None, 1):
        raise BenchError(
            "There is one split by date, so it cannot be repeated. Leave out --repeats or --date."
        )
    if out is not None:
        OutputFolder(out, "compare").check(FILES)
    if config is not None:
        from rca_fab_bench.harness.comparison.benchmark import task_records
        from rca_fab_bench.tasks.registry import load_task

        records, plan = task_records(load_task(config))
        data = describe(records, records.groups)
    else:
        read = read_records(source, text, label, site, date, date_format, encoding=encoding)
        records = read if split_near_copies else splits.with_near_copies(read)
        data = describe(read, records.groups)
        if records.days is None:
            plan = splits.cross_validation(records, repeats, seed)
        else:
            plan = splits.by_date(records, records.days, cutoff)

    # Only now is torch imported, so that bad input is refused at once.
    from rca_fab_bench.harness.comparison.comparing import run_comparison
    from rca_fab_bench.harness.comparison.lineup import line_up

    chosen = list(methods) if isinstance(methods, Iterable) and not isinstance(methods, str) else [methods]
    mapping = featurizer(features, cache=cache) if features else None
    asked = None if epsilons is None else list(map(float, budgets))
    lineup = line_up(chosen, params or {}, asked, mapping, len(records.site_names))
    findings = run_comparison(records, data, plan, lineup, seed, progress or (lambda stage: None))
    findings = msgspec.structs.replace(
        findings, protocol=msgspec.structs.replace(findings.protocol, config=config)
    )
    comparison = Comparison(
        **msgspec.structs.asdict(findings),
        verdict=verdict.verdict(findings),
        site_verdicts=verdict.site_verdicts(findings),
        notes=explanation.notes(findings),
        treated_as_public=list(explanation.PUBLIC),
        privacy_caveat=explanation.privacy_caveat(findings),
    )
    if out is not None:
        comparison.save(out)
    return comparison

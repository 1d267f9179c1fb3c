"""Checking that every number on a leaderboard follows from the source that is kept with it."""

import contextlib
import math
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from rca_fab_bench.errors import BenchError
from rca_fab_bench.harness.entries.discrepancies import TOLERANCE, differences, inconsistencies
from rca_fab_bench.harness.entries.sources import KeptSource, built_in, built_ins
from rca_fab_bench.harness.entries.submission import (
    REPLAY_MODULE,
    Submission,
    score_kept_table,
    train_entries,
)
from rca_fab_bench.harness.method_files import MethodFiles
from rca_fab_bench.harness.replay.fresh_process import FreshProcess
from rca_fab_bench.harness.workers import check_workers, completed
from rca_fab_bench.results.board import Board
from rca_fab_bench.results.model import Result
from rca_fab_bench.results.stored import check_complete, read_results
from rca_fab_bench.tasks.registry import load_task

# Each job starts a replay process, and its entries train together, so a job should not be much smaller.
ENTRIES_PER_JOB = 24


@dataclass(frozen=True)
class Verdict:
    """What `verify` found for one entry, or for a file of the board, which has no `config`."""

    name: str
    config: str | None = None
    problems: list[str] = field(default_factory=list)
    skipped: bool = False

    @property
    def status(self) -> str:
        return "failed" if self.problems else "skipped" if self.skipped else "ok"


@dataclass(frozen=True)
class Verification:
    """All verdicts on a leaderboard. It is true if none failed."""

    verdicts: list[Verdict]

    @property
    def failures(self) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.problems]

    def __bool__(self) -> bool:
        return not self.failures


class _Claim(NamedTuple):
    """An entry and its source: all that a worker needs."""

    entry: Result
    files: MethodFiles


def verify(
    leaderboard: str | os.PathLike[str] = "leaderboard",
    *,
    names: str | Iterable[str] = (),
    skip_downloads: bool = False,
    tolerance: float = TOLERANCE,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[Verdict], object] | None = None,
) -> Verification:
    """Retrain and replay each code entry, rescore each predictions entry, and compare with what is stored.

    This runs the entries' code, and writes nothing. `names` selects entries, and `skip_downloads` skips those
    with an encoder's features. `progress` is given each verdict as it is reached.
    """
    check_workers(workers, scheduler)
    if not 0 <= tolerance <= 1:
        raise BenchError(f"The tolerance is a fraction from 0 to 1, not {tolerance}.")
    board = Board(leaderboard)
    entries, unreadable = _read(board)
    verdicts: list[Verdict] = []

    def reach(verdict: Verdict) -> None:
        verdicts.append(verdict)
        if progress:
            progress(verdict)

    selected = _select(entries, {names} if isinstance(names, str) else set(names))
    for verdict in [*unreadable, *_check_listing(board, entries)]:
        reach(verdict)
    claims = []
    for entry in selected:
        try:
            claim = _Claim(entry, _kept_files(board, entry))
            if skip_downloads and _needs_download(entry):
                reach(Verdict(entry.name, entry.dataset.config, inconsistencies(entry), skipped=True))
            else:
                claims.append(claim)
        except BenchError as error:
            reach(Verdict(entry.name, entry.dataset.config, [str(error)]))
    jobs = [(part, tolerance) for part in _split(claims, workers or 1)]
    for _, found in completed(_verify_job, jobs, workers=workers, scheduler=scheduler):
        for verdict in found:
            reach(verdict)
    return Verification(sorted(verdicts, key=lambda verdict: (verdict.config or "", verdict.name)))


def _read(board: Board) -> tuple[list[Result], list[Verdict]]:
    """The entries, file by file, so that one unreadable file does not hide the rest."""
    listing, folder = board.folder / "leaderboard.json", board.folder / "entries"
    if not (listing.is_file() or folder.is_dir()):
        raise BenchError(f"There is no leaderboard at {board.folder}. Name its folder with --leaderboard.")
    entries, unreadable = [], []
    for path in sorted(folder.glob("[!.]*.json")) if folder.is_dir() else [listing]:
        try:
            entries += [check_complete(entry) for entry in read_results(path)]
        except BenchError as error:
            unreadable.append(Verdict(path.relative_to(board.folder).as_posix(), problems=[str(error)]))
    return entries, unreadable


def _select(entries: list[Result], names: set[str]) -> list[Result]:
    if unknown := names - {entry.name for entry in entries}:
        raise BenchError(f"This leaderboard has no entry named {', '.join(map(repr, sorted(unknown)))}.")
    return [entry for entry in entries if not names or entry.name in names]


def _check_listing(board: Board, entries: list[Result]) -> list[Verdict]:
    versions: dict[tuple[str, str, str], tuple[list[Result], list[Result]]] = defaultdict(lambda: ([], []))
    try:
        for side, found in enumerate((entries, board.listed())):
            for entry in found:
                versions[entry.name, entry.dataset.config, entry.dataset.sha256][side].append(entry)
    except BenchError as error:
        return [Verdict("leaderboard.json", problems=[str(error)])]
    problems = [
        f"{name!r} ({config}) is entered twice"
        if len(stored) > 1
        else f"{name!r} ({config}) is not as in entries/. `rca-fab-bench leaderboard` rewrites the file from there"
        for (name, config, _), (stored, listed) in versions.items()
        if len(stored) > 1 or stored != listed
    ]
    return [Verdict("leaderboard.json", problems=problems)] if problems else []


def _kept_files(board: Board, entry: Result) -> MethodFiles:
    path = board.source_path(entry)
    assert entry.source
    helpers = tuple((name, (path.parent / name).read_bytes()) for name in sorted(entry.source.helpers))
    return MethodFiles(path.read_bytes(), entry.source.file, helpers)


def _needs_download(entry: Result) -> bool:
    return (entry.featurizer or "vocabulary").partition(":")[0] not in ("vocabulary", "hashed", "sparse")


def _split(claims: list[_Claim], workers: int) -> list[list[_Claim]]:
    """Jobs of neighbours, as entries batch when they share their features, data and source."""
    claims = sorted(claims, key=lambda c: (c.entry.featurizer or "", c.entry.dataset.config, c.files.main))
    count = min(len(claims), max(workers, math.ceil(len(claims) / ENTRIES_PER_JOB)))
    return [claims[len(claims) * job // count : len(claims) * (job + 1) // count] for job in range(count)]


def _verify_job(job: tuple[list[_Claim], float]) -> list[Verdict]:
    claims, tolerance = job
    code = [claim for claim in claims if claim.entry.source and claim.entry.source.kind == "code"]
    tables = [claim for claim in claims if claim not in code]
    with contextlib.redirect_stdout(sys.stderr):  # A method's own printing is progress, not output.
        problems = [*_check_code(code, tolerance), *map(_check_table, tables)]
    return [
        Verdict(claim.entry.name, claim.entry.dataset.config, found)
        for claim, found in zip([*code, *tables], problems, strict=True)
    ]


def _check_table(claim: _Claim) -> list[str]:
    entry, suffix = claim.entry, Path(claim.entry.source.file if claim.entry.source else "").suffix
    try:
        found = score_kept_table(claim.files.main, suffix, entry.name, load_task(entry.dataset.config))
        return [*differences(entry, found, 0), *inconsistencies(entry)]
    except BenchError as error:
        return [str(error)]


def _check_code(claims: Sequence[_Claim], tolerance: float) -> list[list[str]]:
    """Each claim's problems. If training them together raises, halving them finds the one at fault."""
    if not claims:
        return []
    try:
        runs = [(index, kept) for index, claim in enumerate(claims) for kept in _sources(claim)]
        submissions = [_submission(claims[index].entry) for index, _ in runs]
        problems = [inconsistencies(claim.entry) for claim in claims]
        with FreshProcess(REPLAY_MODULE) as process:
            outcomes = train_entries(submissions, [kept for _, kept in runs], process)
    except BenchError as error:
        if len(claims) == 1:
            return [[str(error)]]
        half = len(claims) // 2
        return [*_check_code(claims[:half], tolerance), *_check_code(claims[half:], tolerance)]
    for (index, kept), (found, refusal) in zip(runs, outcomes, strict=True):
        entry = claims[index].entry
        if kept.files != claims[index].files:
            found = msgspec.structs.replace(found, source=entry.source)
        problems[index] += [*filter(None, [refusal]), *differences(entry, found, tolerance)]
    return [list(dict.fromkeys(found)) for found in problems]


def _sources(claim: _Claim) -> list[KeptSource]:
    """The kept source and, if the entry's command names a built-in method that differs from it, that too."""
    entry, source = claim.entry, claim.entry.source
    if source is None or not source.entry:
        raise BenchError("Its source does not name the method's function.")
    kept = KeptSource(claim.files, source.entry)
    if entry.method not in built_ins() or not entry.command.startswith(f"rca-fab-bench run {entry.method} "):
        return [kept]
    return list(dict.fromkeys([replace(kept, built_in=entry.method), built_in(entry.method)]))


def _submission(entry: Result) -> Submission:
    draws = max((len(spread.data_seeds) for spread in (entry.draws or {}).values()), default=0)
    config, features = entry.dataset.config, entry.featurizer or "vocabulary"
    return Submission(None, entry.name, config, entry.params, features, len(entry.seeds), draws)

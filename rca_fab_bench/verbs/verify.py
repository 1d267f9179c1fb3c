"""Checking that every number on a leaderboard follows from the source that is kept with it."""

import contextlib
import math
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rca_fab_bench.errors import BenchError
from rca_fab_bench.harness.entries.discrepancies import TOLERANCE, differences, inconsistencies
from rca_fab_bench.harness.entries.submission import REPLAY_MODULE, Submission, score_table, train_entries
from rca_fab_bench.harness.method_files import MethodFiles
from rca_fab_bench.harness.replay.fresh_process import FreshProcess
from rca_fab_bench.harness.workers import check_workers, completed
from rca_fab_bench.results.board import LISTING, Board
from rca_fab_bench.results.model import Result
from rca_fab_bench.tasks.registry import DOWNLOADED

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
    """A code entry and its source: all that a worker needs."""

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
    with a pretrained model or a real task. `progress` is given each verdict as it is reached.
    """
    check_workers(workers, scheduler)
    if not 0 <= tolerance <= 1:
        raise BenchError(f"The tolerance is a fraction from 0 to 1, not {tolerance}.")
    board = Board(leaderboard)
    if not ((board.folder / LISTING).is_file() or (board.folder / "entries").is_dir()):
        raise BenchError(f"There is no leaderboard at {board.folder}. Name its folder with --leaderboard.")
    verdicts: list[Verdict] = []

    def reach(verdict: Verdict) -> None:
        verdicts.append(verdict)
        if progress:
            progress(verdict)

    entries = list(board.by_file(lambda file, error: reach(Verdict(file, problems=[str(error)]))).values())
    names = {names} if isinstance(names, str) else set(names)
    if unknown := names - {entry.name for entry in entries}:
        raise BenchError(f"This leaderboard has no entry named {', '.join(map(repr, sorted(unknown)))}.")
    if problems := _check_listing(board, entries):
        reach(Verdict(LISTING, problems=problems))
    claims = []
    for entry in (entry for entry in entries if not names or entry.name in names):
        name, config = entry.name, entry.dataset.config
        try:
            path = board.source_path(entry)
            assert entry.source
            if entry.source.kind == "predictions":
                found = score_table(Submission(path, name, config)).result
                reach(Verdict(name, config, [*differences(entry, found, 0), *inconsistencies(entry)]))
            elif skip_downloads and _needs_download(entry):
                reach(Verdict(name, config, inconsistencies(entry), skipped=True))
            else:
                helpers = tuple(
                    (file, (path.parent / file).read_bytes()) for file in sorted(entry.source.helpers)
                )
                claims.append(_Claim(entry, MethodFiles(path.read_bytes(), entry.source.file, helpers)))
        except BenchError as error:
            reach(Verdict(name, config, [str(error)]))
    jobs = [(part, tolerance) for part in _split(claims, workers or 1)]
    for _, reached in completed(_verify_job, jobs, workers=workers, scheduler=scheduler):
        for verdict in reached:
            reach(verdict)
    return Verification(sorted(verdicts, key=lambda verdict: (verdict.config or "", verdict.name)))


def _check_listing(board: Board, entries: list[Result]) -> list[str]:
    try:
        listed = board.listed()
    except BenchError as error:
        return [str(error)]
    stale = {(e.name, e.dataset.config) for e in [*entries, *listed] if entries.count(e) != listed.count(e)}
    return [
        f"{name!r} ({config}) is not as in entries/. `rca-fab-bench leaderboard` rewrites the file from there"
        for name, config in sorted(stale)
    ]


def _needs_download(entry: Result) -> bool:
    return entry.dataset.config in DOWNLOADED or not re.fullmatch(
        r"vocabulary|(hashed|sparse)[:\d]*", entry.featurizer or "vocabulary"
    )


def _split(claims: list[_Claim], workers: int) -> list[list[_Claim]]:
    """Jobs of neighbours, as entries batch when they share their features, data and source."""
    claims = sorted(claims, key=lambda c: (c.entry.featurizer or "", c.entry.dataset.config, c.files.main))
    count = min(len(claims), max(workers, math.ceil(len(claims) / ENTRIES_PER_JOB)))
    return [claims[len(claims) * job // count : len(claims) * (job + 1) // count] for job in range(count)]


def _verify_job(job: tuple[Sequence[_Claim], float]) -> list[Verdict]:
    """If training the claims together raises, halving them finds the one at fault."""
    claims, tolerance = job
    try:
        # A method's own printing is progress, not output.
        with FreshProcess(REPLAY_MODULE) as process, contextlib.redirect_stdout(sys.stderr):
            runs = [(index, each) for index, claim in enumerate(claims) for each in _submissions(*claim)]
            outcomes = train_entries([each for _, each in runs], process)
    except BenchError as error:
        if (half := len(claims) // 2) == 0:
            return [Verdict(claims[0].entry.name, claims[0].entry.dataset.config, [str(error)])]
        return [*_verify_job((claims[:half], tolerance)), *_verify_job((claims[half:], tolerance))]
    problems = [inconsistencies(claim.entry) for claim in claims]
    for (index, _), (found, refusal) in zip(runs, outcomes, strict=True):
        problems[index] += [*filter(None, [refusal]), *differences(claims[index].entry, found, tolerance)]
    return [
        Verdict(entry.name, entry.dataset.config, list(dict.fromkeys(own)))
        for (entry, _), own in zip(claims, problems, strict=True)
    ]


def _submissions(entry: Result, files: MethodFiles) -> list[Submission]:
    """The kept source and, if the entry's command names a built-in method that differs from it, that too."""
    from rca_fab_bench.harness.entries.sources import BUILT_IN, from_kept, keep

    if entry.source is None or not entry.source.entry:
        raise BenchError("Its source does not name the method's function.")
    named = entry.method in BUILT_IN.values() and entry.command.startswith(
        f"rca-fab-bench run {entry.method} "
    )
    methods = [from_kept(files, entry.source.entry, entry.method if named else None)]
    if named and ((built_in := keep(entry.method)).files, built_in.entry) != (files, entry.source.entry):
        methods.append(built_in)
    draws = max((len(spread.data_seeds) for spread in (entry.draws or {}).values()), default=0)
    settings = entry.dataset.config, entry.params, entry.featurizer or "vocabulary", len(entry.seeds), draws
    return [Submission(method, entry.name, *settings) for method in methods]

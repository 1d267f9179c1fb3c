"""The paper's study from one call: its runs, tables, figures, checks and leaderboard."""

import dataclasses
import hashlib
import os
import sys

import msgspec

import rca_fab_bench
from rca_fab_bench.errors import BenchError
from rca_fab_bench.harness.entries.sources import built_in_additions
from rca_fab_bench.harness.study import CONFIGURATIONS, VALIDATION, Study, run_study
from rca_fab_bench.harness.trials import Trial, accuracies
from rca_fab_bench.reports.figures import png
from rca_fab_bench.reports.study.figures import privacy_figure, skew_figure
from rca_fab_bench.reports.study.tables import markdown
from rca_fab_bench.results.board import LISTING, Board
from rca_fab_bench.results.model import Result
from rca_fab_bench.verbs.leaderboard import board_with_page

FIGURES = {"figure1.png": privacy_figure, "figure2.png": skew_figure}
REPORTS = ("tables.md", "checks.json", *FIGURES)
MANIFEST = "manifest.json"
_RUN_FIELDS = ("name", "method", "params", "dataset", "track", "privacy")
RUNS = [
    f"runs/{'-'.join([method, *(f'sigma{value:g}' for value in params.values()), config])}-seed{seed}.json"
    for _, method, config, params in CONFIGURATIONS
    for seed in range(5)
]


def reproduce(out: str | os.PathLike[str] = "reproduction", *, draws: int = 0) -> Study:
    """Run the 13 configurations with five seeds each, and write the study to the folder `out`.

    `draws` also reruns each configuration on that many fresh partitions. The folder is a leaderboard too.
    """
    board = board_with_page(out, "reproduce")
    _check(board)
    print("[1/3] training 65 runs" + (f", and again on {draws} partitions" if draws else ""), file=sys.stderr)
    study = run_study(draws)

    print("[2/3] making tables and figures", file=sys.stderr)
    runs = [
        _run_file(result, trial, accuracies(experiment.task, trial.predictions)[VALIDATION])
        for experiment, result, trials in zip(study.experiments, study.results, study.trials, strict=True)
        for trial in trials
    ]
    files = {"tables.md": markdown(study).encode(), "checks.json": _json(study.checks)}
    files |= {name: png(draw(study)) for name, draw in FIGURES.items()} | dict(zip(RUNS, runs, strict=True))

    print("[3/3] writing them, with the runs and the leaderboard", file=sys.stderr)
    with board.files.lock:
        _check(board)  # Someone may have submitted in the meantime.
        board.add_all(built_in_additions(study.results), overwrite=True)
        covered = files | {LISTING: (board.folder / LISTING).read_bytes()}
        manifest = {
            "rca_fab_bench": rca_fab_bench.__version__,
            "datasets": {result.dataset.config: result.dataset for result in study.results},
            "files": {name: hashlib.sha256(content).hexdigest() for name, content in covered.items()},
        }
        board.files.write(files | {MANIFEST: _json(manifest)})
    return study


def _check(board: Board) -> None:
    """Refuse a folder in which the study would replace anything but an earlier study."""
    board.check()
    board.files.check([*REPORTS, MANIFEST, *RUNS])
    wanted = {(name, config) for name, _, config, _ in CONFIGURATIONS}
    earlier = board.listed() if board.files.written_by(LISTING) == "reproduce" else []
    for file, entry in board.by_file().items():
        ours = entry in earlier or board.files.written_by(file) == "reproduce"
        if (entry.name, entry.dataset.config) in wanted and not ours:
            raise BenchError(
                f"The study would replace the entry {entry.name!r} in {board.folder}. "
                f"Choose another folder, or withdraw the entry by deleting {file}."
            )


def _run_file(result: Result, trial: Trial, validation: float) -> bytes:
    run = {
        "schema_version": 1,
        **{name: getattr(result, name) for name in _RUN_FIELDS},
        "seed": trial.seed,
        "scores": {
            test: {name: getattr(scores, name).per_seed[trial.seed] for name in ("accuracy", "macro_f1")}
            for test, scores in result.scores.items()
        },
        "validation_accuracy": validation,
        "communication_bytes": trial.ledger.bytes,
        "ledger": [dataclasses.replace(each, sites=tuple(each.sites)) for each in trial.ledger.exchanges],
    }
    return _json(run)


def _json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=1) + b"\n"

"""The paper's study from one call: its runs, tables, figures, checks and leaderboard."""

import os
import sys
from pathlib import Path

import msgspec

import rca_fab_bench
from rca_fab_bench.errors import BenchError
from rca_fab_bench.files import write_atomically
from rca_fab_bench.generator.checks import file_sha256
from rca_fab_bench.harness.entries.submission import built_in_additions
from rca_fab_bench.harness.study import Study, run_study, validation_accuracy
from rca_fab_bench.harness.trials import Trial
from rca_fab_bench.reports.figures import save
from rca_fab_bench.reports.leaderboard.overview import write_page
from rca_fab_bench.reports.study.figures import privacy_figure, skew_figure
from rca_fab_bench.reports.study.tables import markdown
from rca_fab_bench.results.board import Board
from rca_fab_bench.results.model import Result

FIGURES = {"figure1.png": privacy_figure, "figure2.png": skew_figure}
REPORTS = ("tables.md", "checks.json", *FIGURES)
MANIFEST = "manifest.json"


def reproduce(out: str | os.PathLike[str] = "reproduction", *, draws: int = 0) -> Study:
    """Run the 13 configurations with five seeds each, and write the study to the folder `out`.

    `draws` also reruns each configuration on that many fresh partitions. The folder is a leaderboard too.
    """
    board = Board(out)
    folder = board.folder
    if folder.is_file():
        raise BenchError(f"{folder} is a file. Give a folder with --out.")
    _refuse_foreign_files(folder)
    board.entries()  # A damaged or foreign board is refused before the training, not after it.
    print("[1/3] training 65 runs" + (f", and again on {draws} partitions" if draws else ""), file=sys.stderr)
    study = run_study(draws)

    print("[2/3] writing runs, tables and leaderboard", file=sys.stderr)
    runs = {
        _run_path(result, trial): _run_file(result, position, trial)
        for result, trials in zip(study.results, study.trials, strict=True)
        for position, trial in enumerate(trials)
    }
    reports = {"tables.md": markdown(study).encode(), "checks.json": _json(study.checks)}
    for name, content in (runs | reports).items():
        write_atomically(folder / name, content)
    board.add_all(built_in_additions(study.results), overwrite=True)
    write_page(board)

    print("[3/3] drawing figures", file=sys.stderr)
    for name, draw in FIGURES.items():
        save(draw(study), folder / name)
    manifest = {
        "rca_fab_bench": rca_fab_bench.__version__,
        "datasets": {result.dataset.config: result.dataset for result in study.results},
        "files": {name: file_sha256(folder / name) for name in (*REPORTS, "leaderboard.json", *runs)},
    }
    write_atomically(folder / MANIFEST, _json(manifest))
    return study


def _refuse_foreign_files(folder: Path) -> None:
    """The runs are written first, so reports without them are someone else's files."""
    if not any(folder.glob("runs/*-seed0.json")):
        for name in (*REPORTS, MANIFEST):
            if (folder / name).exists():
                raise BenchError(f"{folder} has a {name} that would be overwritten. Choose another --out.")


def _run_path(result: Result, trial: Trial) -> str:
    sigma = [f"sigma{value:g}" for value in result.params.values()]
    return f"runs/{'-'.join([result.method, *sigma, result.dataset.config])}-seed{trial.seed}.json"


def _run_file(result: Result, position: int, trial: Trial) -> bytes:
    run = {
        "schema_version": 1,
        **{
            field: getattr(result, field)
            for field in ("name", "method", "params", "dataset", "track", "privacy")
        },
        "seed": trial.seed,
        "scores": {
            test: {
                "accuracy": scores.accuracy.per_seed[position],
                "macro_f1": scores.macro_f1.per_seed[position],
            }
            for test, scores in result.scores.items()
        },
        "validation_accuracy": validation_accuracy(result, trial),
        "communication_bytes": trial.ledger.bytes,
        "ledger": trial.ledger.exchanges,
    }
    return _json(run)


def _json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=1) + b"\n"

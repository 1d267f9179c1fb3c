"""Showing a leaderboard: its tables, and the files derived from its entries."""

import os
import sys
from pathlib import Path

from rca_fab_bench.errors import BenchError
from rca_fab_bench.reports.terminal import leaderboard_tables
from rca_fab_bench.reports.text_table import show
from rca_fab_bench.results.board import Board, leaderboard_json, write_if_changed
from rca_fab_bench.results.model import Result
from rca_fab_bench.results.stored import published_entries


def write_page(board: Board) -> list[Result]:
    """Refresh a board's leaderboard.json and index.html from its entries, and return those."""
    from rca_fab_bench.reports.leaderboard.page import leaderboard_page

    with board.lock:
        entries = board.refresh()
        write_if_changed(board.folder / "index.html", leaderboard_page(entries).encode())
    return entries


def leaderboard(folder: str | os.PathLike[str] | None = None, *, as_json: bool = False) -> None:
    """Print the tables of a leaderboard folder, and refresh its leaderboard.json and index.html.

    The default is `./leaderboard`. Where there is none, the published entries are printed instead.
    """
    path = Path("leaderboard" if folder is None else folder)
    if path.is_dir():
        entries = write_page(Board(path))
        note = f"Wrote {path / 'index.html'}"
    elif folder is None:
        entries = published_entries()
        note = "These are the published entries: there is no ./leaderboard folder here."
    else:
        raise BenchError(f"There is no leaderboard folder at {path}. `submit` starts one.")
    show(leaderboard_json(entries).rstrip() if as_json else leaderboard_tables(entries))
    print(note, file=sys.stderr)

"""Showing a leaderboard: its tables, and the files derived from its entries."""

import os
import sys
from pathlib import Path

from rca_fab_bench.errors import BenchError
from rca_fab_bench.reports.terminal import leaderboard_tables
from rca_fab_bench.reports.text_table import show
from rca_fab_bench.results.board import Board, leaderboard_json
from rca_fab_bench.results.stored import published_entries


def board_with_page(folder: str | os.PathLike[str], writer: str = "board") -> Board:
    """A board that keeps its index.html up to date."""
    from rca_fab_bench.reports.leaderboard import leaderboard_page

    return Board(folder, leaderboard_page, writer)


def leaderboard(folder: str | os.PathLike[str] | None = None, *, as_json: bool = False) -> None:
    """Print the tables of a leaderboard folder, and refresh its leaderboard.json and index.html.

    The default is `./leaderboard`. Where there is none, the published entries are printed instead.
    """
    path = Path("leaderboard" if folder is None else folder).expanduser()
    if path.is_dir() and not os.access(path, os.W_OK):
        entries = Board(path).entries()
        note = f"{path} is read-only, so its files are left as they are."
    elif path.is_dir():
        entries = board_with_page(path).refresh()
        note = f"Wrote {path / 'index.html'}"
    elif folder is None:
        entries = published_entries()
        note = "These are the published entries: there is no ./leaderboard folder here."
    else:
        raise BenchError(f"There is no leaderboard folder at {path}. `submit` starts one.")
    show(leaderboard_json(entries).rstrip() if as_json else leaderboard_tables(entries))
    print(note, file=sys.stderr)

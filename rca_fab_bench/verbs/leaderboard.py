"""Showing a leaderboard: its tables, and the files derived from its entries."""

import os
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from rca_fab_bench.errors import BenchError
from rca_fab_bench.reports import export
from rca_fab_bench.reports.terminal import as_text, tables_of
from rca_fab_bench.reports.text_table import show
from rca_fab_bench.results.board import Board, leaderboard_json
from rca_fab_bench.results.model import Result
from rca_fab_bench.results.stored import published_entries

FORMATS = {"text": as_text, "markdown": export.markdown, "latex": export.latex}


def board_with_page(folder: str | os.PathLike[str], writer: str = "board") -> Board:
    """A board that keeps its index.html up to date."""
    from rca_fab_bench.reports.leaderboard import DOCS, leaderboard_page

    above = Path(folder).expanduser().resolve().parent
    beside_docs = all((above / page).is_file() for page in DOCS)
    return Board(folder, partial(leaderboard_page, beside_docs=beside_docs), writer)


def leaderboard_table(
    entries: Iterable[Result] | None = None, *, config: str | None = None, format: str = "text"
) -> str:
    """The tables of `entries`, by default the published ones, as "text", "markdown" or "latex".

    `config` picks one task's, or "overall".
    """
    if format not in FORMATS:
        raise BenchError(f"Unknown format {format!r}. Choose {', '.join(FORMATS)}.")
    return FORMATS[format](*tables_of(published_entries() if entries is None else entries, config))


def leaderboard(
    folder: str | os.PathLike[str] | None = None,
    *,
    as_json: bool = False,
    config: str | None = None,
    format: str = "text",
) -> None:
    """Print the tables of a leaderboard folder, and refresh its leaderboard.json and index.html.

    The default is `./leaderboard`. Where there is none, the published entries are printed instead.
    `config` and `format` are as for `leaderboard_table`.
    """
    if as_json and (config is not None or format != "text"):
        raise BenchError("JSON holds all entries, so it takes no config and no format.")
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
    show(
        leaderboard_json(entries).rstrip()
        if as_json
        else leaderboard_table(entries, config=config, format=format)
    )
    print(note, file=sys.stderr)

"""The arguments that say which records to read, for every command that takes a user's table."""

import argparse

_COLUMNS = {"label": "its root cause", "site": "the site that it comes from"}


def add_records(parser: argparse.ArgumentParser, *roles: str, required: bool = True) -> None:
    """Add FILE... as `source`, `--text`, a flag for each of `roles` ("label", "site") and `--encoding`."""
    parser.add_argument(
        "source",
        metavar="FILE",
        nargs="+" if required else "*",
        help="your records: CSV, TSV, Excel, JSON Lines or Parquet files, or a folder, .zip or .gz of them",
    )
    add = parser.add_argument_group("columns, where their names are not obvious").add_argument
    add("--text", metavar="COL", action="append", help="the report's text; repeat it to join several columns")
    for role in roles:
        add(f"--{role}", metavar="COL", help=_COLUMNS[role])
    parser.add_argument(
        "--encoding", metavar="NAME", help="of text files, such as windows-1252 (default: UTF-8)"
    )

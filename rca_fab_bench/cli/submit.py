"""`rca-fab-bench submit`."""

import argparse
import contextlib
import sys

import rca_fab_bench
from rca_fab_bench.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "submission",
        metavar="METHOD|PREDICTIONS",
        help=f"{options.METHOD_HELP}; or a CSV, JSON Lines or Parquet file of id, prediction and optionally seed",
    )
    parser.add_argument("--name", required=True, help="the entry's name")
    options.add_config(parser)
    options.add_training(parser)
    parser.add_argument(
        "--leaderboard", default="leaderboard", metavar="DIR", help="made if missing (default: ./%(default)s)"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an entry of the same name")
    options.add_json(parser)


def main(args: argparse.Namespace) -> None:
    with contextlib.redirect_stdout(sys.stderr if args.json else sys.stdout):
        entry = rca_fab_bench.submit(
            args.submission,
            args.name,
            config=args.config,
            params=options.params(args.set),
            features=args.features,
            seeds=args.seeds,
            draws=args.draws,
            leaderboard=args.leaderboard,
            overwrite=args.overwrite,
        )
    if args.json:
        print(entry.to_json())

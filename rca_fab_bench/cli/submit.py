"""`rca-fab-bench submit`."""

import argparse

import rca_fab_bench
from rca_fab_bench.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    table = "a CSV, JSON Lines or Parquet file of id, prediction and optionally seed"
    parser.add_argument("submission", metavar="METHOD|PREDICTIONS", help=f"{options.METHOD_HELP}; or {table}")
    parser.add_argument("--name", required=True, help="the entry's name")
    options.add_config(parser, ", or all: the tasks of the overall table")
    options.add_training(parser)
    parser.add_argument("--leaderboard", metavar="DIR", help="made if missing (default: ./leaderboard)")
    parser.add_argument("--overwrite", action="store_true", help="replace an entry of the same name")
    options.add_json(parser)


def main(args: argparse.Namespace) -> None:
    given = {"method_or_predictions": args.submission, "params": options.params(args.set)}
    entry = options.call(rca_fab_bench.submit, args, prints=not args.json, **given)
    if args.json:
        print(entry.to_json())

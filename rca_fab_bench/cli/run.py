"""`rca-fab-bench run`."""

import argparse

import rca_fab_bench
from rca_fab_bench.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("method", metavar="METHOD", help=options.METHOD_HELP)
    options.add_config(parser)
    options.add_draw(parser)
    options.add_training(parser)
    options.add_validation(parser)
    parser.add_argument("--test", dest="tests", action="append", metavar="FILE", help="also score on these")
    parser.add_argument("--max-epsilon", type=float, metavar="E", help="refuse a method that spends more")
    parser.add_argument("--runtime", choices=["batched", "loop"], help="loop ignores @batched")
    options.add_device(parser)
    options.add_json(parser)


def main(args: argparse.Namespace) -> None:
    from rca_fab_bench.reports.terminal import describe

    result = options.call(rca_fab_bench.run, args, params=options.params(args.set))
    print(result.to_json() if args.json else describe(result))

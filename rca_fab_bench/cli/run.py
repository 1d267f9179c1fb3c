"""`rca-fab-bench run`."""

import argparse
import contextlib
import sys

import rca_fab_bench
from rca_fab_bench.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("method", metavar="METHOD", help=options.METHOD_HELP)
    options.add_config(parser)
    options.add_draw(parser)
    options.add_training(parser)
    parser.add_argument(
        "--test", action="append", default=[], metavar="FILE", help="also score on these records"
    )
    parser.add_argument(
        "--max-epsilon",
        type=float,
        metavar="E",
        help="refuse a method that would spend more privacy than this",
    )
    parser.add_argument(
        "--runtime",
        choices=["batched", "loop"],
        default="batched",
        help="loop ignores @batched (default: batched)",
    )
    options.add_device(parser)
    options.add_json(parser)


def main(args: argparse.Namespace) -> None:
    from rca_fab_bench.reports.terminal import describe

    with contextlib.redirect_stdout(sys.stderr):  # A method's own printing is progress, not output.
        result = rca_fab_bench.run(
            args.method,
            args.config,
            params=options.params(args.set),
            features=args.features,
            alpha=args.alpha,
            clients=args.clients,
            data_seed=args.data_seed,
            seeds=args.seeds,
            draws=args.draws,
            tests=args.test,
            device=args.device,
            max_epsilon=args.max_epsilon,
            runtime=args.runtime,
        )
    print(result.to_json() if args.json else describe(result))

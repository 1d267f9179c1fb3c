"""`rca-fab-bench audit`."""

import argparse

import rca_fab_bench
from rca_fab_bench.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_budget(parser, required=False)
    parser.epilog = "σ is 2 unless it or ε is given. Exits with 1 if the bound exceeds the claim."
    parser.add_argument("--unit", choices=["client", "record"], help="what is protected (default: client)")
    parser.add_argument("--nonnegative", action="store_true", help="audit releases without negative entries")
    parser.add_argument("--noise-at", choices=["server", "client"], help="who adds it (default: server)")
    parser.add_argument(
        "--secret", action="store_true", help="audit the unrepeatable noise that `train` adds"
    )
    parser.add_argument("--runs", type=int, metavar="N", help="(default: 10000)")
    parser.add_argument("--seed", type=int, metavar="S", help="(default: 0)")
    options.add_json(parser)


def main(args: argparse.Namespace) -> int:
    from rca_fab_bench.results.model import dump_json

    found = options.call(rca_fab_bench.audit, args)
    print(dump_json(found) if args.json else found.summary())
    return int(not found.passed)

"""`rca-fab-bench reproduce`."""

import argparse

import rca_fab_bench


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", default="reproduction", metavar="DIR", help="(default: %(default)s)")
    parser.add_argument("--draws", type=int, default=0, metavar="N", help="also rerun on N fresh partitions")


def main(args: argparse.Namespace) -> int:
    from rca_fab_bench.reports.study.tables import summary

    study = rca_fab_bench.reproduce(args.out, draws=args.draws)
    print(summary(study))
    print(f"The tables with their intervals, the figures and the leaderboard are in {args.out}")
    return 0 if all(study.checks.values()) else 1

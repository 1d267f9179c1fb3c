"""`rca-fab-bench compare`."""

import argparse
import contextlib
import os
import sys
from pathlib import Path

from rca_fab_bench.cli import options, reading


def add_arguments(parser: argparse.ArgumentParser) -> None:
    reading.add_records(parser, "label", "site", required=False)
    parser.add_argument(
        "--config", metavar="NAME", help="in place of FILE, one of the benchmark's tasks, such as rail"
    )

    add = parser.add_argument_group("the test").add_argument
    add(
        "--repeats",
        type=int,
        metavar="N",
        help="rounds of cross-validation (default: 1)",
    )
    add(
        "--split-near-copies",
        action="store_true",
        help="let texts that differ by a number or a few words fall on both sides of a split",
    )
    add("--seed", type=int, metavar="S", help="the seed of splits and training (default: 0)")
    add("--date", metavar="COL", help="split by this date instead: train on older records, test on newer")
    add("--date-format", metavar="FORM", help="how dates are written, such as %%d/%%m/%%Y")
    add("--cutoff", metavar="YYYY-MM-DD", help="the first day to test on (default: the newest fifth)")

    add = parser.add_argument_group("training").add_argument
    add(
        "--method",
        dest="methods",
        metavar="METHOD",
        action="append",
        help=f"{options.METHOD_HELP}, in place of the defaults; repeat it for several",
    )
    add(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a parameter of the methods that take it",
    )
    add(
        "--epsilon",
        dest="epsilons",
        type=float,
        action="append",
        metavar="E",
        help="a privacy budget; repeat it (default: 1, 3, 8 and 30)",
    )
    add("--features", metavar="NAME", help=options.FEATURES_HELP % {"default": "each method's own"})
    add("--cache", action="store_true", help="let an encoder keep the records' embeddings on disk")
    parser.add_argument(
        "--out", default="comparison", metavar="DIR", help="the report's folder (default: %(default)s)"
    )
    options.add_json(parser)


def main(args: argparse.Namespace) -> None:
    from rca_fab_bench.verbs.compare import FILES, compare

    # With torch's large matrices in huge pages, far less time goes on page faults.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    own = ("main", "set", "json")  # The other options are compare's arguments, under the same names.
    given = {name: value for name, value in vars(args).items() if name not in own and value not in (None, [])}
    with contextlib.redirect_stdout(sys.stderr):  # A method's own printing is progress, not output.
        comparison = compare(**given, params=options.params(args.set), progress=print)
    print(comparison.to_json() if args.json else comparison, flush=True)
    print("Wrote", " and ".join(str(Path(args.out, name)) for name in FILES), file=sys.stderr)

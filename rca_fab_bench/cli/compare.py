"""`rca-fab-bench compare`."""

import argparse
import contextlib
import os
import sys
from pathlib import Path

from rca_fab_bench.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="your records: CSV, TSV, Excel, JSON Lines or Parquet")
    columns = parser.add_argument_group("columns, where their names are not obvious")
    columns.add_argument("--text", metavar="COL", help="the report's text")
    columns.add_argument("--label", metavar="COL", help="its root cause")
    columns.add_argument("--site", metavar="COL", help="the site that it comes from")

    test = parser.add_argument_group("the test")
    test.add_argument(
        "--repeats",
        type=int,
        metavar="N",
        help="rounds of cross-validation (default: 1, or 2 up to 1,000 records)",
    )
    test.add_argument(
        "--seed", type=int, default=0, metavar="S", help="the seed of splits and training (default: 0)"
    )
    test.add_argument(
        "--date", metavar="COL", help="split by this date instead: train on older records, test on newer"
    )
    test.add_argument("--date-format", metavar="FORM", help="how dates are written, such as %%d/%%m/%%Y")
    test.add_argument(
        "--cutoff", metavar="YYYY-MM-DD", help="the first day to test on (default: the newest fifth)"
    )

    training = parser.add_argument_group("training")
    training.add_argument(
        "--method",
        action="append",
        default=[],
        help=f"{options.METHOD_HELP}, in place of the defaults; repeat it for several",
    )
    training.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a parameter of the methods that take it",
    )
    training.add_argument(
        "--epsilon",
        type=float,
        action="append",
        metavar="E",
        help="a privacy budget; repeat it (default: 1, 3, 8 and 30)",
    )
    training.add_argument("--features", metavar="NAME", help=options.FEATURES_HELP % {"default": "hashed"})
    training.add_argument(
        "--cache", action="store_true", help="let an encoder keep the records' embeddings on disk"
    )
    parser.add_argument(
        "--out", default="comparison", metavar="DIR", help="the report's folder (default: %(default)s)"
    )
    options.add_json(parser)


def main(args: argparse.Namespace) -> None:
    from rca_fab_bench.verbs.compare import EPSILONS, FILES, compare

    # With torch's large matrices in huge pages, far less time goes on page faults.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    with contextlib.redirect_stdout(sys.stderr):  # A method's own printing is progress, not output.
        comparison = compare(
            args.file,
            text=args.text,
            label=args.label,
            site=args.site,
            date=args.date,
            date_format=args.date_format,
            cutoff=args.cutoff,
            methods=args.method,
            params=options.params(args.set),
            epsilons=args.epsilon or EPSILONS,
            features=args.features,
            cache=args.cache,
            repeats=args.repeats,
            seed=args.seed,
            out=args.out,
            progress=print,
        )
    print(comparison.to_json() if args.json else comparison, flush=True)
    print("Wrote", " and ".join(str(Path(args.out, name)) for name in FILES), file=sys.stderr)

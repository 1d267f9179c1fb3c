"""`rca-fab-bench predict`."""

import argparse
import sys
import warnings

from rca_fab_bench.cli import options, reading


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a folder that `train` wrote")
    reading.add_records(parser, "label", "site")
    add = parser.add_argument
    add("--out", required=True, metavar="FILE", help="the table to write: .csv, .xlsx, .jsonl or .parquet")
    add(
        "--overwrite",
        action="store_true",
        help="replace that file even if it is your own, or has been edited",
    )
    add("--similar", metavar="FILE", action="append", help="add the nearest past cases from this table")
    add("--no-explain", dest="explain", action="store_false", help="leave out the words behind each choice")
    options.add_json(parser)


def main(args: argparse.Namespace) -> None:
    from tqdm import tqdm

    from rca_fab_bench.verbs.predict import predict

    with warnings.catch_warnings(record=True) as notes, tqdm(unit=" rows", delay=3, mininterval=2) as bar:
        predicted = options.call(predict, args, progress=bar.update)
    for note in notes:
        print(f"note: {note.message}", file=sys.stderr)
    print(predicted.to_json() if args.json else predicted)

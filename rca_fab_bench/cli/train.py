"""`rca-fab-bench train`."""

import argparse
import csv
import sys
from pathlib import Path

from rca_fab_bench.cli import options, reading


def add_arguments(parser: argparse.ArgumentParser) -> None:
    reading.add_records(parser, "label", "site", required=False)
    parser.add_argument(
        "--config", metavar="NAME", help="a task to train on in place of files, such as freeform"
    )
    parser.add_argument("--out", required=True, metavar="MODEL", help="the model's folder")

    add = parser.add_argument_group("training").add_argument
    add("--method", help=f"{options.METHOD_HELP} (default: tfidf, or its private form)")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a method parameter")
    add("--features", metavar="NAME", help=options.FEATURES_HELP)

    add = parser.add_argument_group("a private model, to hand to others").add_argument
    add("--epsilon", type=float, metavar="E", help="the limit on ε, for everything in the folder")
    add("--protect", choices=["record", "site"], help="what ε hides (default: record)")
    add(
        "--labels",
        metavar="A,B,...",
        help='all the labels, which are public; put "quotes" round one with a comma',
    )
    options.add_json(parser)


def main(args: argparse.Namespace) -> None:
    from rca_fab_bench.models.folder import CARD, MANIFEST
    from rca_fab_bench.verbs.train import train

    args.source = args.source or None
    if args.labels is not None:
        args.labels = [
            name.strip()
            for row in csv.reader(args.labels.splitlines(), skipinitialspace=True)
            for name in row
        ]
    about = options.call(train, args, params=options.params(args.set), progress=print).about
    folder = Path(args.out).expanduser()
    if args.json:
        print((folder / MANIFEST).read_text("utf-8"), end="")
        return
    if about.privacy:
        print(
            f"Trained {about.method}, private at ε = {about.privacy.epsilon:g} for each {about.privacy.protects}."
        )
    else:
        print(f"Trained {about.method} on {about.records:,} records. The model is not private.")
    for score in about.scores:
        print(f"  {score.accuracy:.{0 if about.privacy else 1}%} right on {score.on}")
    print(f"Wrote {folder}. Its {CARD} says what it holds.", file=sys.stderr)

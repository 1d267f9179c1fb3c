"""`rca-fab-bench sweep`."""

import argparse
import contextlib
import json
import sys
from pathlib import Path
from typing import Any

from rca_fab_bench.cli import options

_AXES = {
    "config": ("NAME,...", "tasks by name, in place of --alpha, --clients and --data-seed"),
    "alpha": ("A,...", "Dirichlet concentrations"),
    "clients": ("K,...", "roster sizes"),
    "data_seed": ("S,...", "seeds of the data (default: the published one)"),
    "epsilon": ("E,...", "target ε, for the methods that take one"),
    "features": ("NAME,...", options.FEATURES_HELP),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("methods", nargs="+", metavar="METHOD", help=options.METHOD_HELP)
    for axis, (metavar, text) in _AXES.items():
        parser.add_argument(f"--{axis.replace('_', '-')}", action="append", metavar=metavar, help=text)
    parser.add_argument("--draws", type=int, metavar="N", help="the same as data seeds 1 to N")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=V1,V2", help="a method parameter")
    options.add_seeds(parser)
    options.add_validation(parser)
    options.add_device(parser)
    parser.add_argument("--out", type=Path, default="sweep", metavar="DIR", help="(default: %(default)s)")
    options.add_workers(parser)
    options.add_json(parser)


def main(args: argparse.Namespace) -> None:
    from rca_fab_bench.reports.sweep.table import records, summary
    from rca_fab_bench.verbs.sweep import PLOT_FILE, TABLE_FILE, sweep

    axes: Any = {axis: _values(",".join(given)) for axis in _AXES if (given := getattr(args, axis))}
    params = {key: _values(text) for key, text in options.settings(args.set).items()}
    frame = options.call(sweep, args, params=params, **axes)
    print(json.dumps(records(frame), indent=1) if args.json else summary(frame))
    print(f"Wrote {args.out / TABLE_FILE} and {args.out / PLOT_FILE}", file=sys.stderr)


def _values(text: str) -> list[Any]:
    """Values between commas. In JSON, such as `[8,8],[16]`, a value can hold commas of its own."""
    with contextlib.suppress(ValueError):
        return json.loads(f"[{text}]")
    return [options.value(word.strip()) for word in text.split(",") if word.strip()]

"""`rca-fab-bench generate`: write a dataset folder that loads without this package."""

import argparse

from rca_fab_bench.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="DIR", help="for the published configs, or a draw")
    options.add_draw(parser)


def main(args: argparse.Namespace) -> None:
    from rca_fab_bench.loading_script.export import generate

    configs = generate(args.out, alpha=args.alpha, clients=args.clients, seed=args.data_seed)
    print(f"Wrote {', '.join(configs)} to {args.out}")
    print(f"Load it with datasets.load_dataset({args.out!r})")

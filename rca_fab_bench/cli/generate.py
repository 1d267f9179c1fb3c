"""`rca-fab-bench generate`: write a dataset folder that loads without this package."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder to write")
    draw = parser.add_argument_group("one draw, in place of the three published configs")
    draw.add_argument("--alpha", type=float, metavar="A", help="Dirichlet concentration (default: 1)")
    draw.add_argument("--clients", type=int, metavar="K", help="number of fabs (default: 6)")
    draw.add_argument("--data-seed", type=int, metavar="S", help="seed of the draw (default: the paper's)")


def main(args: argparse.Namespace) -> None:
    from rca_fab_bench.loading_script.export import generate

    configs = generate(args.out, alpha=args.alpha, clients=args.clients, seed=args.data_seed)
    print(f"Wrote {', '.join(configs)} to {args.out}")
    print(f"Load it with datasets.load_dataset({args.out!r})")

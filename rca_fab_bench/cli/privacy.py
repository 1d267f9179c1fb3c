"""`rca-fab-bench privacy`."""

import argparse
import json

import rca_fab_bench
from rca_fab_bench.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_budget(parser, required=True)
    parser.add_argument("--sample-rate", type=float, metavar="Q", help="the Poisson sampling rate")
    options.add_json(parser)


def main(args: argparse.Namespace) -> None:
    from rca_fab_bench.reports.wording import count
    from rca_fab_bench.results.model import rounded_up

    plan = options.call(rca_fab_bench.plan_privacy, args)
    if args.json:
        print(json.dumps(plan, indent=1))
    elif plan["epsilon"] is None:
        print("Without noise there is no privacy guarantee.")
    else:
        noise = rounded_up(plan["noise_multiplier"])
        print(f"noise multiplier   {noise:g}, for {count(plan['releases'], 'release')}")
        print(f"ε                  {plan['epsilon']:.6g} at δ = {plan['delta']:g}")
        if plan["epsilon_rdp"] is not None:
            print(f"ε by Rényi DP      {plan['epsilon_rdp']:.6g} (the paper's looser bound)")

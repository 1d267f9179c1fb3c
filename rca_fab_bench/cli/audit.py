"""`rca-fab-bench audit`."""

import argparse

import rca_fab_bench
from rca_fab_bench.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_budget(parser, required=False)
    parser.epilog = (
        "Without --noise-multiplier or --epsilon, σ is 2. Exits with 1 if the bound exceeds the claim."
    )
    parser.add_argument(
        "--unit",
        choices=["client", "record"],
        default="client",
        help="what is protected (default: %(default)s)",
    )
    parser.add_argument("--nonnegative", action="store_true", help="audit releases without negative entries")
    parser.add_argument(
        "--noise-at",
        choices=["server", "client"],
        default="server",
        help="who adds it (default: %(default)s)",
    )
    parser.add_argument("--runs", type=int, default=10_000, metavar="N", help="(default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="(default: %(default)s)")
    options.add_json(parser)


def main(args: argparse.Namespace) -> int:
    from rca_fab_bench.reports.text_table import text_table
    from rca_fab_bench.results.model import dump_json

    found = rca_fab_bench.audit(
        noise_multiplier=args.noise_multiplier,
        epsilon=args.epsilon,
        rounds=args.rounds,
        delta=args.delta,
        unit=args.unit,
        nonnegative=args.nonnegative,
        noise_at=args.noise_at,
        runs=args.runs,
        seed=args.seed,
    )
    if args.json:
        print(dump_json(found))
        return int(not found.passed)
    kind = f"{'non-negative ' if found.nonnegative else ''}{found.unit}-level"
    rows = [
        ["", "computed", f"{found.confidence:.0%} lower bound"],
        [f"ε at δ = {found.delta:g}", f"{found.epsilon:.4g}", f"{found.epsilon_lower_bound:.4g}"],
        ["μ", f"{found.mu:.4g}", f"{found.mu_lower_bound:.4g}"],
    ]
    print(
        f"{found.runs:,} runs of {found.rounds} {kind} releases, "
        f"σ = {found.noise_multiplier:.4g}, noise added at the {found.noise_at}\n\n{text_table(rows, '<>')}\n\n"
        f"The bound assumes {found.assumes}."
    )
    if found.passed:
        print("Passed: the attack found no more leakage than is claimed.")
    else:
        print(
            "FAILED: the mechanism leaks more than is claimed. "
            f"A correct one fails at most 1 audit in {1 / found.false_alarm_rate:,.0f}."
        )
    return int(not found.passed)

"""`rca-fab-bench verify`."""

import argparse
import dataclasses
import json
import sys
from collections import Counter

import rca_fab_bench
from rca_fab_bench.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--leaderboard", metavar="DIR", help="its folder (default: ./leaderboard)")
    parser.add_argument("--name", dest="names", action="append", metavar="NAME", help="verify only these")
    parser.add_argument(
        "--skip-downloads",
        action="store_true",
        help="skip entries that need an encoder or a real task's files",
    )
    parser.add_argument("--tolerance", type=float, metavar="T", help="of a retrained score (default: 0.005)")
    options.add_workers(parser)
    options.add_json(parser)


def main(args: argparse.Namespace) -> int:
    from rca_fab_bench.reports.text_table import printable
    from rca_fab_bench.verbs.verify import Verdict

    output = sys.stderr if args.json else sys.stdout

    def show(verdict: Verdict) -> None:
        heading = f"{verdict.status:8}{verdict.name}" + (f" ({verdict.config})" if verdict.config else "")
        details = [f"{'':8}{line}" for problem in verdict.problems for line in problem.splitlines()]
        print(*map(printable, [heading, *details]), sep="\n", file=output, flush=True)

    found = options.call(rca_fab_bench.verify, args, progress=show)
    counts = Counter(verdict.status for verdict in found.verdicts)
    print(f"{counts['ok']} ok, {counts['failed']} failed, {counts['skipped']} skipped", file=output)
    if args.json:
        verdicts = [{**dataclasses.asdict(verdict), "status": verdict.status} for verdict in found.verdicts]
        print(json.dumps({"ok": bool(found), "verdicts": verdicts}, indent=1))
    return 0 if found else 1

"""`rca-fab-bench leaderboard`."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--leaderboard", metavar="DIR", help="(default: ./leaderboard, or the published one)")
    parser.add_argument("--config", metavar="NAME", help="print only this task's tables, or: overall")
    parser.add_argument("--format", choices=["text", "markdown", "latex"], default="text")
    parser.add_argument("--json", action="store_true", help="print the entries as JSON instead of tables")


def main(args: argparse.Namespace) -> None:
    from rca_fab_bench.verbs.leaderboard import leaderboard

    leaderboard(args.leaderboard, as_json=args.json, config=args.config, format=args.format)

"""`rca-fab-bench publish`: upload the dataset to the Hugging Face Hub."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("repo_id", metavar="REPO_ID", help="the dataset repository, as OWNER/NAME")
    parser.add_argument("--private", action="store_true", help="upload only to a private repository")
    parser.epilog = "Log in first with `hf auth login`, or set HF_TOKEN."


def main(args: argparse.Namespace) -> None:
    from rca_fab_bench.loading_script.hub import publish

    print(f"Published {publish(args.repo_id, private=args.private)}")

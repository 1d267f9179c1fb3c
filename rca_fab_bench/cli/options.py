"""Arguments that several commands share."""

import argparse
import contextlib
import json
from typing import Any

from rca_fab_bench.errors import BenchError

METHOD_HELP = "a built-in name, file.py[:Name] or module:Name"
FEATURES_HELP = (
    "vocabulary, hashed[:WIDTH], sparse[:WIDTH], minilm, mpnet, encoder:HUB_ID, encoder:FOLDER or "
    "tokens[:MODEL][:LENGTH] (default: %(default)s)"
)


def add_config(parser: argparse.ArgumentParser) -> None:
    from rca_fab_bench.tasks.registry import CONFIGS, DEFAULT

    parser.add_argument("--config", metavar="NAME", help=f"{', '.join(CONFIGS)} (default: {DEFAULT})")


def add_draw(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--alpha", type=float, metavar="A", help="draw a fresh partition with this concentration"
    )
    parser.add_argument("--clients", type=int, metavar="K", help="the number of fabs in a fresh draw")
    parser.add_argument("--data-seed", type=int, metavar="S", help="the seed of a fresh draw")


def add_training(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="a parameter of the method"
    )
    parser.add_argument("--features", default="vocabulary", metavar="NAME", help=FEATURES_HELP)
    add_seeds(parser)
    parser.add_argument("--draws", type=int, default=0, metavar="N", help="also rerun on N fresh partitions")


def add_seeds(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--seeds", type=int, default=5, metavar="N", help="training seeds (default: %(default)s)"
    )


def add_budget(parser: argparse.ArgumentParser, required: bool) -> None:
    given = parser.add_mutually_exclusive_group(required=required)
    given.add_argument(
        "--noise-multiplier", type=float, metavar="S", help="noise over sensitivity, the paper's σ"
    )
    given.add_argument("--epsilon", type=float, metavar="E", help="the exact ε not to exceed")
    parser.add_argument("--rounds", type=int, default=12, metavar="T", help="releases (default: %(default)s)")
    parser.add_argument("--delta", type=float, default=1e-5, metavar="D", help="(default: %(default)s)")


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", default="auto", help="the torch device (default: a GPU, if any, for large models)"
    )


def add_workers(parser: argparse.ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--workers", type=int, metavar="N", help="local processes (default: one a core, if the work is long)"
    )
    where.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, as tcp://HOST:8786")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON alone on standard output")


def settings(pairs: list[str]) -> dict[str, str]:
    """`--set` arguments by key, with their values still as text."""
    found: dict[str, str] = {}
    for pair in pairs:
        key, equals, text = (part.strip() for part in pair.partition("="))
        key = key.replace("-", "_")
        if not (key and equals):
            raise BenchError(f"--set takes KEY=VALUE, not {pair!r}.")
        if key in found:
            raise BenchError(f"--set gives {key} twice.")
        found[key] = text
    return found


def params(pairs: list[str]) -> dict[str, Any]:
    """`--set` arguments as a method's parameters."""
    return {key: value(text) for key, text in settings(pairs).items()}


def value(text: str) -> Any:
    """A number, a boolean, null or JSON where the text reads as one, and otherwise the text."""
    for parse in (int, float, json.loads):
        with contextlib.suppress(ValueError):
            return parse(text)
    return {"true": True, "false": False, "none": None}.get(text.lower(), text)

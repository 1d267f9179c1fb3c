"""Arguments that several commands share, and their way to a verb."""

import argparse
import contextlib
import inspect
import json
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from rca_fab_bench.errors import BenchError

Outcome = TypeVar("Outcome")

METHOD_HELP = "a built-in name, file.py[:Name] or module:Name"
FEATURES_HELP = (
    "vocabulary, hashed[:WIDTH], sparse[:WIDTH], minilm, mpnet, encoder:HUB_ID, encoder:FOLDER, sparse+ENCODER or "
    "tokens[:MODEL][:LENGTH] (default: the method's own; else vocabulary on the paper's configs, and hashed on others)"
)


def call(
    verb: Callable[..., Outcome], args: argparse.Namespace, prints: bool = False, **more: Any
) -> Outcome:
    """Call `verb` with each argument that was given and has the name of one of its parameters, and with `more`.

    A method's own printing is progress, so all goes to standard error unless the verb `prints` the output.
    """
    names = inspect.signature(verb).parameters
    given = {name: value for name, value in vars(args).items() if name in names and value is not None}
    with contextlib.redirect_stdout(sys.stdout if prints else sys.stderr):
        return verb(**given | more)


def add_config(parser: argparse.ArgumentParser, more: str = "") -> None:
    from rca_fab_bench.tasks.registry import CONFIGS, DEFAULT

    parser.add_argument("--config", metavar="NAME", help=f"{', '.join(CONFIGS)}{more} (default: {DEFAULT})")


def add_draw(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--alpha", type=float, metavar="A", help="the concentration of a fresh draw")
    parser.add_argument("--clients", type=int, metavar="K", help="the number of fabs in a fresh draw")
    parser.add_argument("--data-seed", type=int, metavar="S", help="the seed of a fresh draw")


def add_training(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a method parameter")
    parser.add_argument("--features", metavar="NAME", help=FEATURES_HELP)
    add_seeds(parser)
    parser.add_argument("--draws", type=int, metavar="N", help="also rerun on N fresh partitions")


def add_validation(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_mutually_exclusive_group()
    kinds.add_argument("--validation", action="store_true", help="score on validation, and on no test set")
    kinds.add_argument(
        "--held-out-frames",
        dest="validation",
        action="store_const",
        const="frames",
        help="validate on training frames that are left out (the paper's configs)",
    )


def add_seeds(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seeds", type=int, metavar="N", help="training seeds (default: 5)")


def add_budget(parser: argparse.ArgumentParser, required: bool) -> None:
    given = parser.add_mutually_exclusive_group(required=required)
    given.add_argument("--noise-multiplier", type=float, metavar="S", help="σ: noise over sensitivity")
    given.add_argument("--epsilon", type=float, metavar="E", help="the exact ε not to exceed")
    parser.add_argument("--rounds", type=int, metavar="T", help="releases (default: 12)")
    parser.add_argument("--delta", type=float, metavar="D", help="(default: 1e-5)")


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="the torch device (default: a GPU, if any, for large models)")


def add_workers(parser: argparse.ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--workers", type=int, metavar="N", help="processes (default: one a core, if it pays)")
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

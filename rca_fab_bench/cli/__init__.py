"""The command line. Each command is a module here with `add_arguments(parser)` and `main(args)`."""

import argparse
import importlib
import io
import os
import re
import sys
from collections.abc import Sequence

from rca_fab_bench import __version__
from rca_fab_bench.errors import BenchError

_NO_MEMORY = "allocate memory|(out of|enough) memory"  # Torch has no error of its own for the main memory.

COMMANDS = {
    "reproduce": "run the paper's study: runs, tables, figures, leaderboard",
    "run": "score a method",
    "submit": "enter a method or a predictions file on a leaderboard",
    "leaderboard": "print the tables and write index.html",
    "verify": "retrain or rescore every entry of a leaderboard",
    "generate": "write a dataset folder that loads without this package",
    "publish": "upload the dataset to the Hugging Face Hub",
    "privacy": "convert between epsilon and noise",
    "audit": "attack the private mechanism and bound its epsilon from below",
    "sweep": "run a resumable grid of methods, rosters and budgets",
    "compare": "compare training alone, federated and pooled on your own records",
    "train": "train a model to keep, on your own records or a config",
    "predict": "add a trained model's causes, confidences and reasons to a table",
    "consortium": "train across real sites, whose records stay on their own machines",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    argv = sys.argv[1:] if argv is None else list(argv)
    for stream in (sys.stdout, sys.stderr):  # A pipe may default to an encoding without ε, as on Windows.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    parser = argparse.ArgumentParser(
        prog="rca-fab-bench", description="Federated and private learning on fab root-cause reports."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if argv[:1] == [name]:
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(main=module.main)
    args = parser.parse_args(argv)
    try:
        return args.main(args) or 0
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (BenchError, OSError) as error:
        message = str(error)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not re.search(_NO_MEMORY, str(error)):
            raise
        message = "Out of memory. Use fewer records, clients or seeds, or narrower features."
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    print(f"error: {message}", file=sys.stderr)
    return 1
